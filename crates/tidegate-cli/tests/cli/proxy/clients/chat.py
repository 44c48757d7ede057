"""Streams a chat through a rate of one call a second, and reports how each attempt went."""

import json
import sys
import time

import openai

attempts = []
sleeps = []
real_sleep = time.sleep


def sleep(seconds):
    sleeps.append(seconds * 1000)
    real_sleep(seconds)


def use_up_the_rate(request):
    if not attempts:
        other = openai.DefaultHttpxClient()
        while other.get(sys.argv[1] + "/models").status_code != 429:
            pass


def record(response):
    hint = response.headers.get("retry-after-ms")
    attempts.append(
        {
            "status": response.status_code,
            "hint_ms": hint and float(hint),
            "slept_ms": sleeps.pop() if sleeps else 0,
        }
    )


time.sleep = sleep
hooks = {"request": [use_up_the_rate], "response": [record]}
client = openai.OpenAI(
    base_url=sys.argv[1],
    api_key="sk-test",
    http_client=openai.DefaultHttpxClient(event_hooks=hooks),
)
messages = [{"role": "user", "content": "How is the water?"}]
for chunk in client.chat.completions.create(model="any", messages=messages, stream=True):
    print("word", chunk.choices[0].delta.content, file=sys.stderr, flush=True)
print("attempts", json.dumps(attempts), file=sys.stderr)
