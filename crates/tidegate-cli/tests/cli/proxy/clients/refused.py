"""Calls a gate whose slot is taken, and prints the error that the client shows its user."""

import sys

import openai

client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="sk-test", max_retries=0)
try:
    client.chat.completions.create(model="any", messages=[])
except openai.APIStatusError as error:
    print(error.code, error)
