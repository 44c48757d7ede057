#!/usr/bin/env python3
"""Callers leave real llama.cpp and Ollama, directly and through the proxy.

Prints how long the next call then takes, and the most calls that the server had at once.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

HERE = Path(__file__).resolve().parent
TIDEGATE = os.environ.get("TIDEGATE", str(HERE.parents[3] / "target/release/tidegate"))
TOOLS = Path(os.environ["TIDEGATE_TEST_TOOLS"])
ROUNDS = 5
# Far more than the tiny model writes before its caller leaves.
LONG = 30_000


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def fetch(port: int, path: str, body: bytes | None = None) -> bytes:
    opener = build_opener(ProxyHandler({}))
    return bytes(opener.open(f"http://127.0.0.1:{port}{path}", body, timeout=120).read())


def serve(stack: ExitStack, command: list[str], port: int, path: str, **variables: str) -> None:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=os.environ | variables, stdout=quiet, stderr=quiet)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    while process.poll() is None:
        with suppress(OSError):
            fetch(port, path)
            return
        time.sleep(0.1)
    raise SystemExit(f"{command[0]} did not start")


def chat(tokens: int, streams: bool) -> bytes:
    messages = [{"role": "user", "content": "hi"}]
    return json.dumps(
        {"model": "tiny", "messages": messages, "max_tokens": tokens, "stream": streams}
    ).encode()


def leave(port: int, streams: bool, after: float) -> None:
    body = chat(LONG, streams)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=0.02) as caller:
        caller.sendall(head.encode() + body)
        until = time.time() + after
        while time.time() < until:
            with suppress(TimeoutError):
                caller.recv(1 << 16)


def next_wait(port: int, streams: bool) -> float:
    leave(port, streams, 0.5)
    began = time.time()
    fetch(port, "/v1/chat/completions", chat(1, False))
    return time.time() - began


def llama_peak(port: int, server: int) -> int:
    """The most calls that llama.cpp is running or holding, while callers come and leave."""
    callers = [
        threading.Thread(target=leave, args=(port, n % 2 == 0, 0.4 * n)) for n in range(1, 17)
    ]
    for caller in callers:
        caller.start()
        time.sleep(0.01)
    peak = 0
    while any(caller.is_alive() for caller in callers):
        lines = fetch(server, "/metrics").decode().splitlines()
        names = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
        peak = max(peak, sum(int(line.split()[1]) for line in lines if line.startswith(names)))
        time.sleep(0.005)
    return peak


def start(stack: ExitStack, name: str, folder: Path) -> int:
    """A server that runs one call at a time."""
    port, model = free_port(), folder / "tiny.gguf"
    if name == "llama.cpp":
        options = (
            f"--host 127.0.0.1 --port {port} --parallel 1 --threads 1 --context-shift --metrics"
        )
        serve(
            stack,
            [str(TOOLS / "llama/bin/llama-server"), *options.split(), "-m", str(model)],
            port,
            "/health",
        )
        return port
    ollama = str(TOOLS / "ollama/bin/ollama")
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    serve(stack, [ollama, "serve"], port, "/", **variables)
    (folder / "Modelfile").write_text(f"FROM {model}\nPARAMETER num_thread 1\n")
    create = [ollama, "create", "tiny", "-f", str(folder / "Modelfile")]
    subprocess.run(create, env=os.environ | variables, check=True, capture_output=True)
    return port


def main() -> None:
    print(
        "| the next call takes, median of 5 | direct | through Tidegate | slots released unseen |"
    )
    print("|---|---:|---:|---:|")
    for name in sys.argv[1:] or ["llama.cpp", "Ollama"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            maker = HERE.parents[1] / "tests/cli/proxy/servers/tiny_model.py"
            subprocess.run([TOOLS / "servers/bin/python", maker, folder / "tiny.gguf"], check=True)
            server, proxy, admin = start(stack, name, folder), free_port(), free_port()
            flags = f"proxy --upstream http://127.0.0.1:{server} --limit 1 --listen {proxy} --admin {admin}"
            serve(stack, [TIDEGATE, *flags.split()], admin, "/readyz")
            fetch(proxy, "/v1/chat/completions", chat(1, False))
            for streams in [False, True]:
                rounds = [
                    [next_wait(port, streams) for port in [server, proxy]] for _ in range(ROUNDS)
                ]
                direct, gated = [statistics.median(times) for times in zip(*rounds, strict=True)]
                unseen = json.loads(fetch(admin, "/status"))["gates"][0]["released_unseen"]
                kind = "a stream" if streams else "a plain call"
                print(
                    f"| {name}, {kind} was left | {direct:.2f} s | {gated:.2f} s | {unseen} |",
                    flush=True,
                )
            if name == "llama.cpp":
                # In this order, since the calls that were left directly linger in the server.
                gated, direct = llama_peak(proxy, server), llama_peak(server, server)
                print(f"| its own peak, at limit 1 | {direct} | {gated} | |")


if __name__ == "__main__":
    main()
