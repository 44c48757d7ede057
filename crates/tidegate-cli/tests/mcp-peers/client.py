"""A client on the Python SDK. It takes and prints the same as client.mjs."""

import asyncio
import contextlib
import json
import sys

from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    text = result.content[0].text
    if result.is_error:
        return f"{result.meta['tidegate/rejection']['reason']}: {text}"
    return text


async def burst(client, refusals):
    calls = [asyncio.create_task(call(client, "work", ms=20)) for _ in range(12)]
    pending = calls
    while len(pending) > 12 - refusals:
        _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    await call(client, "release", running=4)
    return await asyncio.gather(*calls)


async def cancel(client):
    await call(client, "release", running=0)
    for _ in range(4):
        await call(client, "work", ms=0)
    first = await call(client, "work", ms=1000)
    cancelled = asyncio.create_task(call(client, "work", ms=800))
    await call(client, "release", running=1)
    cancelled.cancel()
    return [first, await call(client, "work", ms=0)]


async def withdraw(client):
    with contextlib.suppress(Exception):
        await call(client, "work", ms="no number")
    for _ in range(5):
        calls = [asyncio.create_task(call(client, "work", ms=50_000)) for _ in range(4)]
        await call(client, "release", running=4)
        await asyncio.sleep(0.05)
        for each in calls:
            each.cancel()
        await asyncio.wait(calls)


SCENES = {
    "wait": lambda client: burst(client, 0),
    "shed": lambda client: burst(client, 8),
    "cancel": cancel,
    "withdraw": withdraw,
}


async def main():
    seen = {}
    for scene, server in json.loads(sys.argv[1]).items():
        if isinstance(server, list):
            server = StdioServerParameters(command=server[0], args=server[1:])
        elif server.endswith("/sse"):
            server = sse_client(server)
        async with Client(server) as client:
            answers = await SCENES[scene](client)
            counts = await call(client, "report")
            seen[scene] = {"answers": answers, "counts": counts}
            seen["revision"] = client.protocol_version
    print(json.dumps(seen))


asyncio.run(main())
