"""The server of `test_real_use`. Each request that is admitted calls the test's own socket."""

import asyncio
import os

from fastapi import FastAPI
from tidegate import Gate
from tidegate.asgi import GateMiddleware

gate = Gate("server", limit=3, policy="shed", host_wide=True)
app = FastAPI()
app.add_middleware(
    GateMiddleware,
    gate=gate,
    classify=lambda scope: None if scope["path"] == "/pid" else gate.request(),
)


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/work")
async def work(port: int):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    await reader.read()
    writer.close()
