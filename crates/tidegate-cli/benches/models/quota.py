#!/usr/bin/env python3
"""Three backlogged tenants, with the vendors' own clients, before a mock of each vendor's quotas.

Prints what the provider counted in each phase. `--trace` takes the sizes of calls from a CSV file
with the columns ContextTokens and GeneratedTokens.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

HERE = Path(__file__).resolve().parent
CLIENTS = HERE.parents[1] / "tests/cli/proxy/clients"
TIDEGATE = os.environ.get("TIDEGATE", str(HERE.parents[3] / "target/release/tidegate"))
TOOLS = Path(os.environ["TIDEGATE_TEST_TOOLS"])
PYTHON, NODE = str(TOOLS / "proxy/bin/python"), str(TOOLS / "node-22/bin/node")

QUOTA = 720_000
# Of each phase, and of its start that is not counted.
SECONDS, SETTLING = 40, 8
Sizes = list[tuple[int, int]]


class Run(ExitStack):
    """A provider, the proxies before it and the tenants before those."""

    def __init__(self, client: str, depth: int, replicas: int, streams: float) -> None:
        super().__init__()
        self.client, self.streams = client, streams
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.provider = self.serve([PYTHON, str(CLIENTS / "provider.py"), str(QUOTA), str(depth)])
        proxy = [TIDEGATE, "proxy", "--upstream", self.provider, "--listen", "0"]
        proxy += ["--limit", "64", "--key-header", "X-Tenant"]
        proxy += ["--cost-rate", f"{QUOTA}/min"] if client == "gemini" else []
        self.urls = [self.serve(proxy) for _ in range(replicas)]

    def start(self, command: list[str], log: Path) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(command, stderr=self.enter_context(log.open("w")))
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def serve(self, command: list[str]) -> str:
        log = self.folder / f"{time.time_ns()}.log"
        process = self.start(command, log)
        while "listening on " not in log.read_text():
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.05)
        return log.read_text().split("listening on ")[1].split()[0]

    def ask(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return json.load(build_opener(ProxyHandler({})).open(self.provider + path, data))

    def tenant(self, name: str, sizes: Sizes, callers: int, model: str = "m") -> dict[str, object]:
        load = {"sizes": sizes, "callers": callers, "streams": self.streams}
        return {"name": name, "urls": self.urls, "model": model, **load}

    def load(self, *tenants: dict[str, object]) -> subprocess.Popen[bytes]:
        """Returns once the provider has had a call from the last of the tenants."""
        plan = self.folder / f"{time.time_ns()}.json"
        plan.write_text(json.dumps(tenants))
        is_node = self.client == "node"
        program = (
            [NODE, str(CLIENTS / "tenants.mjs")]
            if is_node
            else [PYTHON, "-B", str(CLIENTS / "tenants.py")]
        )
        process = self.start([*program, self.client, str(plan)], plan.with_suffix(".log"))
        while not any(call.get("tenant") == tenants[-1]["name"] for call in self.ask("/log")):
            if process.poll() is not None:
                raise SystemExit(plan.with_suffix(".log").read_text())
            time.sleep(0.5)
        return process

    def phase(self, name: str, quota: int = QUOTA) -> None:
        start = time.time() + SETTLING
        time.sleep(SECONDS)
        seconds = time.time() - start
        calls = [call for call in self.ask("/log") if call["at"] > start and call["model"] == "m"]
        ours = [call for call in calls if "tenant" in call]
        used = sum(call["charge"] for call in calls if call.get("served", True))
        if self.client == "anthropic":
            # Of whichever quota is fuller. That for output is a quarter of that for input.
            used = max(used, 4 * sum(call["output"] for call in ours if call["served"]))
        shares: Counter[str] = Counter()
        for call in (call for call in ours if call["served"]):
            shares[call["tenant"]] += call["charge"] + call["output"] * (self.client == "anthropic")
        refused = sum(not call["served"] for call in ours)
        split = " / ".join(f"{100 * it / shares.total():.0f}" for _, it in sorted(shares.items()))
        cells = [
            name,
            len(ours),
            f"{refused / len(ours):.1%}",
            f"{used / seconds * 60 / quota:.0%}",
            split,
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def call_sizes(trace: str | None) -> Sizes:
    if trace:
        with open(trace) as rows:
            return [
                (int(row["ContextTokens"]), int(row["GeneratedTokens"]))
                for row in csv.DictReader(rows)
            ]
    draw = random.Random(0).lognormvariate
    return [
        (min(int(draw(6.7, 0.8)), 4000) + 2, min(int(draw(5.2, 0.8)), 1000) + 1)
        for _ in range(3000)
    ]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("client", choices=["openai", "node", "anthropic", "gemini"])
    flags.add_argument("--depth", type=int, default=60, help="seconds of quota that a bucket holds")
    flags.add_argument("--replicas", type=int, default=1)
    flags.add_argument("--streams", type=float, default=0.5, help="the part of calls that stream")
    flags.add_argument("--trace")
    given = flags.parse_args()
    sizes = sorted(call_sizes(given.trace))
    third = len(sizes) // 3
    small, middling, large = sizes[:third], sizes[third:-third], sizes[-third:]

    print(
        f"| {given.client}, {given.depth} s buckets, {given.replicas} proxies | calls | refused | used | shares |"
    )
    print("|---|---:|---:|---:|---|")
    with Run(given.client, given.depth, given.replicas, given.streams) as run:
        run.load(run.tenant("a", small, 36), run.tenant("b", middling, 24))
        third_tenant = run.load(run.tenant("c", large, 12))
        run.phase("steady")
        third_tenant.kill()
        run.load(run.tenant("d", sizes, 48))
        run.phase("one tenant is replaced")
        run.ask("/control", {"of": {"slow": QUOTA // 10}})
        throttled = run.load(run.tenant("e", small, 48, "slow"))
        run.phase("another model is throttled")
        throttled.kill()
        if given.client != "gemini":
            run.ask("/control", {"others": 1 / 3})
            run.phase("somebody else takes a third")
            run.ask("/control", {"others": 0, "quota": QUOTA // 2})
            run.phase("the quota halves", QUOTA // 2)


if __name__ == "__main__":
    main()
