"""Starts Tidegate, HAProxy and nginx with the same routes, and reads what each uses. Linux only.

Each has one worker, on a core of its own, and no access log. All set the same forwarding headers
and stream bodies both ways. `/plain`, `/tls` and `/h2` lead to one nginx origin, through a limit
that is never reached. `/shed` and `/queue` lead to a socket that never answers, through a limit
of 1. `/four` leads to the port `counting`, through a limit of 4, and `/stream` to the port `stream`.
"""

import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

HERE = Path(__file__).resolve().parent
TIDEGATE = os.environ.get("TIDEGATE", str(HERE.parents[3] / "target/release/tidegate"))
PROXY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]
NGINX = ["nginx", "-e", "stderr", "-p", ".", "-c"]
PROXIES = {
    "Tidegate": ([TIDEGATE, "proxy", "--config"], "tidegate.toml"),
    "HAProxy": (["haproxy", "-f"], "haproxy.cfg"),
    "nginx": (NGINX, "nginx.conf"),
}


@dataclass
class Server:
    """A process, and where it listens for HTTP/1.1 and HTTP/2."""

    pid: int
    port: int
    h2_port: int

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def resident_bytes(self) -> int:
        return (
            int(Path(f"/proc/{self.pid}/smaps_rollup").read_text().split("Rss:")[1].split()[0])
            << 10
        )

    def call(self, request: bytes) -> socket.socket:
        caller = socket.create_connection(("127.0.0.1", self.port))
        caller.sendall(request)
        return caller


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: list[str], core: int, port: int, folder: Path = HERE) -> Iterator[int]:
    """Runs a server on one core, and gives its process id once it listens."""
    with tempfile.TemporaryFile("w+") as log:
        pinned = ["taskset", "-c", str(core), *command]
        process = subprocess.Popen(pinned, cwd=folder, stdout=log, stderr=log)
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            else:
                log.seek(0)
                raise SystemExit(f"{command[0]} did not start:\n{log.read()}")
            yield process.pid
        finally:
            process.kill()
            process.wait()


class Rig(ExitStack):
    """The origin and its files, and the proxies before it."""

    def __init__(self) -> None:
        super().__init__()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        os.sched_setaffinity(0, {LOAD_CORE})
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for name, size in [("2k", 2 << 10), ("1m", 1 << 20)]:
            (self.folder / name).write_bytes(os.urandom(size))
        certificate = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=origin"
            " -addext subjectAltName=IP:127.0.0.1,DNS:origin -keyout key.pem -out cert.pem"
        )
        subprocess.run(certificate.split(), cwd=self.folder, check=True, capture_output=True)
        silent = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.ports = {name: free_port() for name in ["plain", "tls", "h2", "counting", "stream"]}
        self.ports["silent"] = silent.getsockname()[1]

    def start(self, command: list[str], config: str, core: int, port: int, **values: object) -> int:
        """Runs `command` on `config`, with its `$names` filled in."""
        text = Template((HERE / config).read_text()).safe_substitute(
            self.ports, port=port, **values
        )
        path = self.folder / config
        path.write_text(text)
        return self.enter_context(running([*command, str(path)], core, port, self.folder))

    def origin(self) -> None:
        self.start(NGINX, "origin.conf", LOAD_CORE, self.ports["plain"])

    def proxy(self, name: str, extra: str = "") -> Server:
        """Starts one of `PROXIES`. `extra` is one more line for a peer's config."""
        port = free_port()
        h2_port = free_port() if name == "nginx" else port
        pid = self.start(*PROXIES[name], PROXY_CORE, port, h2_port=h2_port, extra=extra)
        return Server(pid, port, h2_port)
