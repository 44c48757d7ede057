import asyncio
import http.client
import os
import socket
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from dependency import Dependency, until, until_blocking
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from tidegate import Gate


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def database():
    """A server that counts its connections, and closes them once it has been opened."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            dependency.call_blocking()

    dependency = Dependency()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        dependency.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield dependency
        dependency.open()
        server.shutdown()


def test_a_pydantic_ai_agent_makes_800_tool_calls_in_one_turn():
    gate, tool = Gate("tools", limit=8, policy="block"), Dependency()

    @gate.guard
    async def search(query: str) -> str:
        """Searches the web."""
        return await tool.call(query)

    # The test model calls each tool once, so the 800 calls come from a model of our own.
    def model(messages, _):
        calls = [ToolCallPart("search", {"query": str(n)}) for n in range(800)]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("done")])

    async def main():
        run = asyncio.create_task(Agent(FunctionModel(model), tools=[search]).run("Go"))
        await until(lambda: gate.stats().queued == 792 and tool.running == 8)
        tool.open()
        assert (await run).output == "done"
        await Agent(test_model, tools=[search]).run("Go")

    test_model = TestModel()
    asyncio.run(main())
    assert (tool.calls, tool.peak, gate.stats().available) == (801, 8, 8)
    (seen,) = test_model.last_model_request_parameters.function_tools
    assert seen.description == "Searches the web."
    assert seen.parameters_json_schema["required"] == ["query"]


def test_four_preloaded_gunicorn_workers_hold_one_limit(database, tmp_path):
    def get(connection, path):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.getheader("tidegate-reason"), response.read()

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=4", "worker_app:app"]
        command += ["--worker-class=uvicorn.workers.UvicornWorker", "--keep-alive=100"]
        command += [f"--bind=fd://{listener.fileno()}", "--log-level=warning"]
        env = os.environ | {"TIDEGATE_HOST_DIR": str(tmp_path / "gates"), "HOME": str(tmp_path)}
        here = Path(__file__).parent
        stack.enter_context(running(*command, cwd=here, env=env, pass_fds=[listener.fileno()]))
        by_worker = {}

        def connect(_):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            connections = by_worker.setdefault(get(connection, "/pid")[2], [])
            connections.append(connection) if len(connections) < 3 else connection.close()

        def has_three_to_each():
            list(pool.map(connect, range(12)))
            return [len(it[:3]) for it in by_worker.values()] == [3] * 4

        pool = stack.enter_context(ThreadPoolExecutor(12))
        until_blocking(has_three_to_each)
        path = f"/work?port={database.port}"
        calls = [pool.submit(get, it, path) for some in by_worker.values() for it in some[:3]]
        until_blocking(lambda: database.running == 3 and sum(it.done() for it in calls) == 9)
        database.open()
        answers = sorted(call.result()[:2] for call in calls)
    assert answers == [(200, None)] * 3 + [(503, "full")] * 9
    assert database.peak == 3


def test_python_and_rust_processes_hold_one_limit_in_redis(database, tmp_path):
    query = f"import socket; socket.create_connection(('127.0.0.1', {database.port})).recv(1)"
    url = f"unix://{tmp_path}/redis"
    with ExitStack() as stack:
        redis = ["redis-server", "--port", "0", "--unixsocket", tmp_path / "redis", "--save", ""]
        stack.enter_context(running(*redis, cwd=tmp_path, stdout=subprocess.DEVNULL))
        until_blocking((tmp_path / "redis").exists)
        command = [os.environ["TIDEGATE_BINARY"], "run", "--name=db", "--limit=3", f"--redis={url}"]
        rust = stack.enter_context(running(*command, "--", sys.executable, "-c", query))
        until_blocking(lambda: database.running == 1)
        gate = Gate("db", limit=3, redis=url, policy="block")

        async def main():
            batch = asyncio.ensure_future(gate.fan_out(range(30), database.call_blocking))
            await until(lambda: database.running == 3)
            await asyncio.sleep(0.3)
            assert (gate.stats().in_flight, gate.stats().scope) == (2, "deployment")
            database.open()
            assert len((await batch).done) == 30

        asyncio.run(main())
        assert rust.wait() == 0
        gate.close()
    assert (database.calls, database.peak) == (31, 3)
