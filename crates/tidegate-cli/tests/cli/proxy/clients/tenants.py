"""Backlogged tenants, each with many calls at once, until the process is killed.

    tenants.py VENDOR PLAN

PLAN is a JSON file that lists each tenant's `name`, `urls`, `model`, `callers`, `streams` and
`sizes`, which are pairs of input and output tokens.
"""

import json
import random
import sys
import threading
import time
from pathlib import Path

from vendors import CLIENTS


def call_forever(ask, tenant):
    while True:
        tokens_in, tokens_out = random.choice(tenant["sizes"])
        prompt = f"{tokens_out}" + " harbour" * (tokens_in - 1)
        try:
            ask(tenant["model"], prompt, tokens_out, random.random() < tenant["streams"])
        except Exception:  # noqa: BLE001 - each client has errors of its own
            time.sleep(0.2)


for tenant in json.loads(Path(sys.argv[2]).read_text()):
    clients = [CLIENTS[sys.argv[1]](url, tenant["name"]) for url in tenant["urls"]]
    for number in range(tenant["callers"]):
        threading.Thread(target=call_forever, args=(clients[number % len(clients)], tenant)).start()
