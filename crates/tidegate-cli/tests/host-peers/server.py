"""An MCP server over stdio that starts quickly. Its tool `work` fetches the URL in argv[1]."""

import json
import socket
import sys
import threading
from urllib.parse import urlsplit

url, printing = urlsplit(sys.argv[1]), threading.Lock()


def work():
    with socket.create_connection((url.hostname, url.port)) as dependency:
        dependency.sendall(f"GET {url.path}?{url.query} HTTP/1.0\r\n\r\n".encode())
        while dependency.recv(4096):
            pass


def answer(request):
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "fetch", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        names = ["work", "release", "report"]
        reply = {"result": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names]}}
    elif method == "tools/call":
        if params["name"] == "work":
            work()
        reply = {"result": {"content": [{"type": "text", "text": "done"}]}}
    with printing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        threading.Thread(target=answer, args=[message], daemon=True).start()
