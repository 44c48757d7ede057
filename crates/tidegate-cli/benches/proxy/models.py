#!/usr/bin/env python3
"""Prints the CPU time that reading model calls takes, beside the same calls as plain HTTP.

With `LITELLM` naming its command, LiteLLM is run on the small call too.
"""

import json
import os
import socket
import statistics
import time

from cpu import Load, microseconds
from rig import PROXY_CORE, Rig, Server, free_port, running

ROUNDS = 5
CHAT = "/v1/chat/completions"
SENTENCE = 'The "tide" came in over the flats, and the boats lifted.\n'
STREAMS, EVENTS = 16, 300
DELTA = {"index": 0, "delta": {"content": " tide"}, "logprobs": None, "finish_reason": None}
CHUNK = {
    "id": "chatcmpl-0123456789",
    "object": "chat.completion.chunk",
    "model": "m",
    "choices": [DELTA],
}
EVENT = f"data: {json.dumps(CHUNK)}\n\n".encode()


def prompt(size: int) -> bytes:
    messages = [{"role": "user", "content": SENTENCE * (size // len(json.dumps(SENTENCE)))}]
    return json.dumps({"model": "m", "max_tokens": 100, "messages": messages}).encode()


def medians(rig: Rig, rows: list[tuple[Server, Load]]) -> list[float]:
    rounds = [
        [microseconds(rig, proxy, load, load.requests) for proxy, load in rows]
        for _ in range(ROUNDS + 1)
    ]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def microseconds_an_event(origin: socket.socket, proxy: Server) -> float:
    """Each event is written only once its caller has had the one before, so none is held back."""
    body = prompt(200)
    head = f"POST /stream{CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    pairs = []
    for _ in range(STREAMS):
        caller, served = proxy.call(head.encode() + body), origin.accept()[0]
        served.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        served.recv(1 << 16)
        served.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        pairs.append((caller, served))
    before = proxy.cpu_seconds()
    for _ in range(EVENTS):
        for _, served in pairs:
            served.sendall(b"%x\r\n%s\r\n" % (len(EVENT), EVENT))
        for caller, _ in pairs:
            while EVENT[-8:] not in caller.recv(1 << 16):
                pass
    used = proxy.cpu_seconds() - before
    for caller, served in pairs:
        served.sendall(b"0\r\n\r\n")
        served.close()
        caller.close()
    time.sleep(0.1)
    return used / STREAMS / EVENTS * 1e6


def litellm(rig: Rig, command: str) -> Server:
    upstream = {
        "model": "openai/m",
        "api_base": f"http://127.0.0.1:{rig.ports['plain']}/v1",
        "api_key": "k",
    }
    config = {"model_list": [{"model_name": "m", "litellm_params": upstream}]}
    (rig.folder / "litellm.yaml").write_text(json.dumps(config))
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    port = free_port()
    flags = f"--config litellm.yaml --host 127.0.0.1 --port {port} --telemetry False"
    return Server(
        rig.enter_context(running([command, *flags.split()], PROXY_CORE, port, rig.folder)),
        port,
        port,
    )


def main() -> None:
    with Rig() as rig:
        origin = rig.enter_context(socket.create_server(("127.0.0.1", 0)))
        rig.ports["stream"] = origin.getsockname()[1]
        rig.origin()
        ours, nginx = rig.proxy("Tidegate"), rig.proxy("nginx")
        print("| µs of CPU | as a model call | as plain HTTP | nginx |\n|---|---:|---:|---:|")
        for name, size, requests, callers in [
            ("4 KB", 4000, 4000, 64),
            ("1 MB", 1_000_000, 100, 8),
        ]:
            (rig.folder / "prompt").write_bytes(prompt(size))
            options = f"--h1 -c {callers} -d prompt"
            model, plain = [
                Load(name, f"/plain{path}", requests, options)
                for path in [CHAT, CHAT + "-as-plain"]
            ]
            cells = medians(rig, [(ours, model), (ours, plain), (nginx, plain)])
            print(
                f"| a {name} prompt |", " | ".join(f"{cell:.1f}" for cell in cells), "|", flush=True
            )
        rounds = [
            [microseconds_an_event(origin, it) for it in [ours, nginx]] for _ in range(ROUNDS)
        ]
        event, theirs = [statistics.median(times) for times in zip(*rounds, strict=True)]
        print(f"| a streamed event | {event:.1f} | | {theirs:.1f} |", flush=True)
        if command := os.environ.get("LITELLM"):
            (rig.folder / "prompt").write_bytes(prompt(4000))
            [cell] = medians(
                rig, [(litellm(rig, command), Load("LiteLLM", CHAT, 48, "--h1 -c 8 -d prompt"))]
            )
            print(f"| a 4 KB prompt through LiteLLM | {cell:.0f} | | |")


if __name__ == "__main__":
    main()
