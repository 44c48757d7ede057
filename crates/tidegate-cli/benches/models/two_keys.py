#!/usr/bin/env python3
"""Two keys for one API in a pool, one with half the other's token quota. Tidegate is told neither.

Prints what the two mock providers counted together, under three backlogged tenants.
"""

import argparse
import time

from quota import CLIENTS, PYTHON, QUOTA, SECONDS, SETTLING, TIDEGATE, Run, call_sizes

CONFIG = """
gates.api.limit = 128
upstreams.a = {{ url = "{}", set_headers.Authorization = "Bearer a" }}
upstreams.b = {{ url = "{}", set_headers.Authorization = "Bearer b" }}
routes = [{{ upstream = ["a", "b"], gate = "api", key_header = "X-Tenant" }}]
"""


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--depth", type=int, default=5, help="seconds of quota that a bucket holds")
    flags.add_argument("--trace")
    given = flags.parse_args()
    sizes = call_sizes(given.trace)
    with Run("openai", given.depth, replicas=0, streams=0.5) as run:
        second = [PYTHON, str(CLIENTS / "provider.py"), str(QUOTA // 2), str(given.depth)]
        providers = [run.provider, run.serve(second)]
        config = run.folder / "tidegate.toml"
        config.write_text(CONFIG.format(*providers))
        run.urls = [run.serve([TIDEGATE, "proxy", "--config", str(config), "--listen", "0"])]
        run.load(*(run.tenant(name, sizes, 32) for name in "abc"))
        start = time.time() + SETTLING
        time.sleep(SECONDS)
        seconds, calls = time.time() - start, []
        for run.provider in providers:
            calls += [call for call in run.ask("/log") if start < call["at"] <= start + seconds]
    refused = sum(not call["served"] for call in calls) / len(calls)
    used = sum(call["charge"] for call in calls if call["served"]) / seconds * 60 / (1.5 * QUOTA)
    print(f"{len(calls)} calls, {refused:.1%} refused, {used:.0%} of the two quotas used")


if __name__ == "__main__":
    main()
