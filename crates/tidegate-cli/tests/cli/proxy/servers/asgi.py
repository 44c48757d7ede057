"""uvicorn on its default settings. It answers each call with the port that the call came from."""

import socket
import sys

import uvicorn


async def app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    port = str(scope["client"][1]).encode()
    headers = [(b"content-length", b"%d" % len(port))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": port})


listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
port = listener.getsockname()[1]
print(f"server listening on http://127.0.0.1:{port}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning")).run([listener])
