"""A server on either major version of the Python SDK that counts its own calls.

Usage: server.py stdio|http|sse. Over HTTP it prints its port. server.mjs has the same tools.
"""

import asyncio
import socket
import sys
from importlib.metadata import version

import uvicorn

if version("mcp").startswith("1."):
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import MCPServer as Server

server = Server("counting", log_level="ERROR")
counts = {"running": 0, "peak": 0, "finished": 0, "released": False}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def counted(ms):
    counts["running"] += 1
    counts["peak"] = max(counts["peak"], counts["running"])
    await until(lambda: counts["released"])
    await asyncio.sleep(ms / 1000)
    counts["running"] -= 1
    counts["finished"] += 1


@server.tool()
async def work(ms: int) -> str:
    """Waits to be released and then works for `ms`, whether or not it is cancelled."""
    await asyncio.shield(counted(ms))
    return "done"


@server.tool()
async def release(running: int) -> str:
    """Lets work go on, once this many calls run."""
    await until(lambda: counts["running"] >= running)
    counts["released"] = True
    return "released"


@server.tool()
async def report() -> str:
    """Gives the counts, and starts them again."""
    text = f"peak {counts['peak']}, finished {counts['finished']}"
    counts.update(peak=0, finished=0, released=False)
    return text


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    config = uvicorn.Config(app, log_level="error")
    uvicorn.Server(config).run([listener])
