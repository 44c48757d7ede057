"""Real clients, through the transports, against a server that counts its calls."""

import asyncio
import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai
import pytest
from dependency import Dependency, until, until_blocking
from tidegate import Gate
from tidegate.httpx2 import AsyncTransport, Transport

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Why tides?"}], "max_tokens": 600}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if asked.get("model") == "busy":
            return self.answer(429, {"error": {"message": "slow down"}}, ("retry-after", "50"))
        if asked.get("stream"):
            return self.stream()
        self.server.model.call_blocking()
        usage = {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}
        self.answer(200, {"choices": [{"message": {"content": "The moon."}}], "usage": usage})

    def answer(self, status, body, *headers):
        body = json.dumps(body).encode()
        self.send_response(status)
        for header in [
            ("content-type", "application/json"),
            ("content-length", len(body)),
            *headers,
        ]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def stream(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b'data: {"choices": [{"delta": {"content": "The"}}]}\n\n')
        self.server.model.call_blocking()
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.url = Dependency(), f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.model.open()
        server.shutdown()


def blocking_openai(server, gate):
    client = httpx2.Client(transport=Transport(gate))
    return openai.OpenAI(base_url=server.url, api_key="k", http_client=client, max_retries=0)


def async_openai(server, gate):
    client = httpx2.AsyncClient(transport=AsyncTransport(gate))
    return openai.AsyncOpenAI(base_url=server.url, api_key="k", http_client=client, max_retries=0)


async def test_the_async_openai_client_is_held_to_the_limit(server):
    gate = Gate("model", limit=4)
    async with async_openai(server, gate) as client:
        calls = asyncio.gather(*(client.chat.completions.create(**CHAT) for _ in range(40)))
        await until(lambda: server.model.running == 4 and gate.stats().queued == 36)
        server.model.open()
        assert {it.choices[0].message.content for it in await calls} == {"The moon."}
    assert (server.model.peak, gate.stats().available) == (4, 4)


def test_a_stream_holds_its_permit_and_a_refusal_reaches_the_reader(server):
    gate = Gate("model", limit=1, policy="shed")
    client = blocking_openai(server, gate)
    stream = client.chat.completions.create(**CHAT, stream=True)
    next(stream)
    with pytest.raises(openai.APIStatusError, match="every slot is in use"):
        client.chat.completions.create(**CHAT)
    http_client = httpx2.Client(transport=Transport(gate))
    other = anthropic.Anthropic(
        base_url=server.url, api_key="k", http_client=http_client, max_retries=0
    )
    with pytest.raises(anthropic.APIStatusError, match="every slot is in use"):
        other.messages.create(**CHAT)
    server.model.open()
    list(stream)
    assert (gate.stats().available, gate.stats().abandoned) == (1, 0)


def test_a_calls_tokens_are_settled_from_its_usage(server):
    server.model.open()
    gate = Gate("model", cost_rate="1000/h", cost_burst=1000, policy="shed")
    client = blocking_openai(server, gate)
    for _ in range(8):
        client.chat.completions.create(**CHAT)
    # Only the 80 tokens that were used take this past the burst.
    with gate.request(cost=990):
        pass
    with pytest.raises(openai.APIStatusError, match="rate is used up"):
        client.chat.completions.create(**CHAT)


def test_a_429_pauses_its_model_alone(server):
    server.model.open()
    client = blocking_openai(server, Gate("model", limit=4))
    client.chat.completions.create(**CHAT)
    for message in ["slow down", "paused"]:
        with pytest.raises(openai.APIStatusError, match=message):
            client.chat.completions.create(**CHAT | {"model": "busy"})
    client.chat.completions.create(**CHAT)


async def test_a_cancelled_request_keeps_its_slot(server):
    gate = Gate("model", limit=1)
    async with async_openai(server, gate) as client:
        call = asyncio.create_task(client.chat.completions.create(**CHAT))
        await until(lambda: server.model.running)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    assert (gate.stats().in_flight, gate.stats().abandoned) == (1, 1)


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_plain_clients_on_threads(server, name):
    library, gate = importlib.import_module(name), Gate("api", limit=2)
    transport = importlib.import_module(f"tidegate.{name}").Transport
    with library.Client(transport=transport(gate), timeout=60) as client:
        with ThreadPoolExecutor(6) as pool:
            calls = [pool.submit(client.post, server.url, json={}) for _ in range(6)]
            until_blocking(lambda: server.model.running == 2 and gate.stats().queued == 4)
            server.model.open()
        assert [call.result().status_code for call in calls] == [200] * 6
        assert client.post(server.url, json={"model": "busy"}).json()["error"]
    assert (server.model.peak, gate.stats().in_flight) == (2, 0)
    assert gate.stats().paused_ms > 0


def test_a_response_from_memory_and_a_refused_connection_free_the_slot():
    gate = Gate("api", limit=1, policy="shed")

    def answer(request):
        if request.url.path == "/down":
            raise httpx2.ConnectError("refused")
        return httpx2.Response(200, text="hello")

    client = httpx2.Client(transport=Transport(gate, httpx2.MockTransport(answer)))
    assert client.get("http://127.0.0.1/").text == "hello"
    with pytest.raises(httpx2.ConnectError):
        client.get("http://127.0.0.1/down")
    assert gate.stats().available == 1
