"""A model API that follows OpenAI's, Anthropic's or Gemini's rules for quotas, by the call's path.

    provider.py TOKENS_A_MINUTE SECONDS_THAT_A_BUCKET_HOLDS

A token is a word. A prompt's first word is the number of tokens to answer with. `POST /control`
changes the quota and what somebody else takes of it, and `GET /log` lists every call.
"""

import gzip
import json
import math
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

TOKENS_A_SECOND = 250
TOKENS_AN_EVENT = 25
# Anthropic's quota for output is this part of its quota for input.
OUTPUT_PART = 1 / 4

control: Json = {"quota": float(sys.argv[1]), "depth": float(sys.argv[2]), "others": 0, "of": {}}
log: list[Json] = []
lock = threading.Lock()


class Bucket:
    """One quota of one model."""

    def __init__(self, model: str, part: float) -> None:
        self.model, self.part, self.at = model, part, time.time()
        self.left = self.capacity

    @property
    def limit(self) -> float:
        return float(control["of"].get(self.model, control["quota"]) * self.part)

    @property
    def capacity(self) -> float:
        return float(self.limit / 60 * control["depth"])

    def fits(self, amount: float) -> bool:
        """Refills it. A call that is larger than the bucket fits a full one."""
        now = time.time()
        self.left = min(self.capacity, self.left + (now - self.at) * self.limit / 60)
        self.at = now
        return self.left >= min(amount, self.capacity)

    def seconds_until(self, amount: float) -> float:
        return max(0, min(amount, self.capacity) - self.left) / self.limit * 60


buckets: dict[str, dict[str, Bucket]] = defaultdict(dict)


def buckets_of(model: str) -> dict[str, Bucket]:
    for unit, part in [("requests", 1 / 100), ("tokens", 1), ("output-tokens", OUTPUT_PART)]:
        buckets[model].setdefault(unit, Bucket(model, part))
    return buckets[model]


def quota_headers(vendor: str, own: dict[str, Bucket]) -> dict[str, str]:
    headers = {}
    for unit, bucket in own.items():
        left, reset = max(0, int(bucket.left)), bucket.seconds_until(math.inf)
        if vendor == "openai" and unit != "output-tokens":
            values = [int(bucket.limit), left, f"{reset:.3f}s"]
            name = f"x-ratelimit-%s-{unit}"
        elif vendor == "anthropic":
            full = datetime.fromtimestamp(math.ceil(time.time() + reset), UTC)
            left = left if unit == "requests" else round(left, -3)
            values = [int(bucket.limit), left, full.strftime("%Y-%m-%dT%H:%M:%SZ")]
            name = f"anthropic-ratelimit-{'input-tokens' if unit == 'tokens' else unit}-%s"
        else:
            continue
        for part, value in zip(["limit", "remaining", "reset"], values, strict=True):
            headers[name % part] = str(value)
    return headers


def answer(vendor: str, tokens_in: int, tokens_out: int, text: str, part: str) -> Json:
    """A `whole` answer, or the `piece` of a stream that has this text."""
    if vendor == "gemini":
        content = {"role": "model", "parts": [{"text": text}]}
        usage = {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out}
        return {"candidates": [{"content": content}], "usageMetadata": usage}
    if vendor == "anthropic" and part == "piece":
        delta = {"type": "text_delta", "text": text}
        return {"type": "content_block_delta", "index": 0, "delta": delta}
    if vendor == "anthropic":
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        return {"type": "message", "content": [{"type": "text", "text": text}], "usage": usage}
    if part == "piece":
        return {"choices": [{"index": 0, "delta": {"content": text}}], "usage": None}
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    return {"choices": [{"index": 0, "message": {"content": text}}], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status: int, value: object, headers: dict[str, str]) -> None:
        body = json.dumps(value).encode()
        if "gzip" in self.headers.get("accept-encoding", ""):
            body, headers = gzip.compress(body), {**headers, "content-encoding": "gzip"}
        length = {"content-type": "application/json", "content-length": str(len(body))}
        self.head(status, headers | length)
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.reply(200, list(log), {})

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/control":
            control.update(call)
            return self.reply(200, {}, {})
        if "contents" in call:
            vendor, model = "gemini", self.path.split("/")[-1].split(":")[0]
            words, is_streamed = call["contents"][0]["parts"][0]["text"].split(), "sse" in self.path
        else:
            vendor, model = "anthropic" if "messages" in self.path else "openai", call["model"]
            words, is_streamed = call["messages"][0]["content"].split(), call.get("stream", False)
        tokens_in, tokens_out = len(words), int(words[0])
        charge = max(tokens_in, call.get("max_tokens", 0)) if vendor == "openai" else tokens_in
        needs = {
            "requests": 1,
            "tokens": charge,
            "output-tokens": 1 if vendor == "anthropic" else 0,
        }
        with lock:
            own = buckets_of(model)
            is_served = all([own[unit].fits(amount) for unit, amount in needs.items()])  # noqa: C419
            wait = max(own[unit].seconds_until(amount) for unit, amount in needs.items())
            if is_served:
                own["requests"].left -= 1
                own["tokens"].left -= charge
            headers = quota_headers(vendor, own)
            who = {"tenant": self.headers.get("x-tenant"), "model": model, "served": is_served}
            used = {"charge": charge, "input": tokens_in, "output": tokens_out}
            log.append({"at": time.time(), **who, **used})
        if not is_served:
            return self.refuse(vendor, wait, headers)

        pieces = produce(tokens_out, own["output-tokens"] if vendor == "anthropic" else None)
        if not is_streamed:
            text = "".join(pieces)
            return self.reply(200, answer(vendor, tokens_in, tokens_out, text, "whole"), headers)
        self.head(
            200, headers | {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        )
        if vendor == "anthropic":
            self.event(
                {"type": "message_start", "message": answer(vendor, tokens_in, 1, "", "whole")}
            )
        for text in pieces:
            self.event(answer(vendor, tokens_in, tokens_out, text, "piece"))
        if vendor == "anthropic":
            self.event(
                {"type": "message_delta", "delta": {}, "usage": {"output_tokens": tokens_out}}
            )
        elif call.get("stream_options", {}).get("include_usage"):
            self.event(answer(vendor, tokens_in, tokens_out, "", "whole") | {"choices": []})
        self.wfile.write(b"0\r\n\r\n")
        return None

    def event(self, value: Json) -> None:
        name = f"event: {value['type']}\n" if "type" in value else ""
        text = f"{name}data: {json.dumps(value)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text))

    def refuse(self, vendor: str, wait: float, headers: dict[str, str]) -> None:
        error: Json = {"message": f"Rate limit reached. Please try again in {wait:.3f}s."}
        if vendor == "anthropic":
            error = {"type": "rate_limit_error", "message": "Rate limit reached."}
            headers["retry-after"] = str(math.ceil(wait))
        elif vendor == "gemini":
            details = [{"retryDelay": f"{math.ceil(wait)}s"}]
            error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "", "details": details}
        self.reply(429, {"error": error}, headers)


def produce(tokens: int, charged_to: Bucket | None) -> Iterator[str]:
    for done in range(0, tokens, TOKENS_AN_EVENT):
        count = min(TOKENS_AN_EVENT, tokens - done)
        time.sleep(count / TOKENS_A_SECOND)
        if charged_to:
            with lock:
                charged_to.fits(0)
                charged_to.left -= count
        yield "wave " * count


def somebody_else() -> None:
    """Takes its part of each model's tokens in calls of 1,000, at random times."""
    while True:
        time.sleep(0.01)
        with lock:
            for model, own in buckets.items():
                calls = control["others"] * own["tokens"].limit / 60 * 0.01 / 1000
                if random.random() < calls and own["tokens"].fits(1000):
                    own["tokens"].left -= 1000
                    log.append({"at": time.time(), "model": model, "charge": 1000})


class Server(ThreadingHTTPServer):
    request_queue_size = 256


threading.Thread(target=somebody_else, daemon=True).start()
server = Server(("127.0.0.1", 0), Handler)
print(f"provider listening on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
server.serve_forever()
