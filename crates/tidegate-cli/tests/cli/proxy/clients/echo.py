"""A WebSocket echo server (`serve`), or a client that holds three sockets to the given URL."""

import asyncio
import random
import sys

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve


async def echo(socket):
    async for message in socket:
        await socket.send(message)


async def server():
    async with serve(echo, "127.0.0.1", 0, subprotocols=["echo"]) as running:
        port = running.sockets[0].getsockname()[1]
        print(f"echo listening on http://127.0.0.1:{port}", file=sys.stderr, flush=True)
        await running.serve_forever()


async def client(url):
    sockets = [await connect(url, subprotocols=["echo"]) for _ in range(3)]
    for socket in sockets:
        assert socket.subprotocol == "echo"
        for message in ["höhe", random.Random(1).randbytes(500_000)]:
            await socket.send(message)
            assert await socket.recv() == message
        await (await socket.ping())
        await socket.close()
    print(f"{len(sockets)} sockets echoed, and closed with {[it.close_code for it in sockets]}")


asyncio.run(server() if sys.argv[1] == "serve" else client(sys.argv[1]))
