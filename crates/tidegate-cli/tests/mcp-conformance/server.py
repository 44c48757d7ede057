"""The tools, resources and prompts that the conformance suite asks for, on the Python SDK 2.x.

It serves both eras over HTTP, and prints its port.
"""

import asyncio
import socket
import warnings

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import BaseModel
from starlette.middleware.trustedhost import TrustedHostMiddleware

warnings.filterwarnings("ignore", "The sampling capability is deprecated")
server = MCPServer("conformance", log_level="CRITICAL")

TEXT = types.TextContent(type="text", text="some text")
IMAGE = types.ImageContent(type="image", data="aW1hZ2U=", mime_type="image/png")
AUDIO = types.AudioContent(type="audio", data="c291bmQ=", mime_type="audio/wav")
RESOURCE = types.EmbeddedResource(
    type="resource",
    resource=types.TextResourceContents(uri="test://inner", mime_type="text/plain", text="inner"),
)


def answers_with(name, *content):
    server.add_tool(lambda: types.CallToolResult(content=list(content)), name, description=name)


answers_with("test_simple_text", TEXT)
answers_with("test_image_content", IMAGE)
answers_with("test_audio_content", AUDIO)
answers_with("test_embedded_resource", RESOURCE)
answers_with("test_multiple_content_types", TEXT, IMAGE, RESOURCE)


@server.tool()
def test_error_handling() -> str:
    """Fails."""
    raise RuntimeError("as asked")


@server.tool()
async def test_tool_with_progress(ctx: Context) -> str:
    """Reports its progress three times."""
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "reported"


@server.tool()
async def test_sampling(prompt: str, ctx: Context) -> str:
    """Asks the client's model."""
    question = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    sample = await ctx.session.create_message(
        [question], max_tokens=100, related_request_id=ctx.request_context.request_id
    )
    return sample.content.text


class User(BaseModel):
    username: str
    email: str


@server.tool()
async def test_elicitation(message: str, ctx: Context) -> str:
    """Asks the client's user."""
    return str(await ctx.elicit(message, User))


@server.tool()
async def test_input_required_result_elicitation(ctx: Context) -> str | types.InputRequiredResult:
    """Asks for a name, and is called again with it."""
    if ctx.input_responses:
        return "hello"
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    form = types.ElicitRequestFormParams(message="Who are you?", requested_schema=schema)
    return types.InputRequiredResult(input_requests={"user_name": types.ElicitRequest(params=form)})


@server.resource("test://static-text")
def static_text() -> str:
    """Some text."""
    return "some text"


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """Some bytes."""
    return b"image"


@server.resource("test://template/{id}/data")
def from_template(id: str) -> str:
    """Its own id."""
    return id


@server.prompt()
def test_simple_prompt() -> str:
    """A prompt."""
    return "a prompt"


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Its arguments."""
    return f"{arg1} {arg2}"


# It checks Host and not Origin, which is the defence that a proxy can take away.
no_checks = TransportSecuritySettings(enable_dns_rebinding_protection=False)
app = TrustedHostMiddleware(server.streamable_http_app(transport_security=no_checks), ["127.0.0.1"])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
