"""The vendors' own Python clients, behind one way of calling them."""

import sys
from collections.abc import Callable

# Takes a model, a prompt, a cap on output and whether to stream, and returns the answer's text.
Ask = Callable[[str, str, int, bool], str]


def openai_client(url: str, tenant: str) -> Ask:
    import openai

    headers = {"X-Tenant": tenant}
    client = openai.OpenAI(
        base_url=f"{url}/v1", api_key="k", max_retries=0, default_headers=headers
    )

    def ask(model: str, prompt: str, cap: int, streams: bool) -> str:
        call = {
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": cap,
        }
        if not streams:
            return str(client.chat.completions.create(**call).choices[0].message.content)
        events = client.chat.completions.create(
            **call, stream=True, stream_options={"include_usage": True}
        )
        return "".join(choice.delta.content for event in events for choice in event.choices)

    return ask


def anthropic_client(url: str, tenant: str) -> Ask:
    import anthropic

    headers = {"X-Tenant": tenant}
    client = anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, default_headers=headers)

    def ask(model: str, prompt: str, cap: int, streams: bool) -> str:
        call = {
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": cap,
        }
        if not streams:
            return str(client.messages.create(**call).content[0].text)
        events = client.messages.create(**call, stream=True)
        return "".join(event.delta.text for event in events if event.type == "content_block_delta")

    return ask


def gemini_client(url: str, tenant: str) -> Ask:
    from google import genai

    client = genai.Client(
        api_key="k", http_options={"base_url": url, "headers": {"X-Tenant": tenant}}
    )

    def ask(model: str, prompt: str, cap: int, streams: bool) -> str:
        config = {"max_output_tokens": cap, "automatic_function_calling": {"disable": True}}
        call = {"model": model, "contents": prompt, "config": config}
        if not streams:
            return str(client.models.generate_content(**call).text)
        return "".join(event.text for event in client.models.generate_content_stream(**call))

    return ask


CLIENTS = {"openai": openai_client, "anthropic": anthropic_client, "gemini": gemini_client}

if __name__ == "__main__":
    # Each client makes a plain and a streamed call, and shows what it got. Then all do so again.
    for vendor, client in [*CLIENTS.items()] * 2:
        for streams in [False, True]:
            try:
                text = client(sys.argv[1], "a")(vendor, "30" + " harbour" * 99, 64, streams)
                print(vendor, len(text.split()), "words")
            except Exception as error:  # noqa: BLE001 - its type is what is shown
                print(vendor, type(error).__name__, error)
