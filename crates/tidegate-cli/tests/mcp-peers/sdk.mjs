// Either major version of the TypeScript SDK, behind one face.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

/** Connects to a URL, or to a command that it starts. `prepare` is given the client first. */
export async function connect(major, server, capabilities = {}, prepare = () => {}) {
  const modules =
    major === "1"
      ? ["index", "stdio", "streamableHttp", "sse"].map((name) => `sdk/client/${name}.js`)
      : ["client", "client/stdio"];
  const sdk = {};
  for (const name of modules) Object.assign(sdk, await import(`@modelcontextprotocol/${name}`));

  const options = { capabilities, versionNegotiation: { mode: "auto" } };
  const client = new sdk.Client({ name: "test", version: "1" }, options);
  prepare(client);
  await client.connect(
    Array.isArray(server)
      ? new sdk.StdioClientTransport({ command: server[0], args: server.slice(1) })
      : server.endsWith("/sse")
        ? new sdk.SSEClientTransport(new URL(server))
        : new sdk.StreamableHTTPClientTransport(new URL(server)),
  );
  return client;
}

/** Serves what `build` makes over `stdio`, `http` or `sse`, and prints the port if there is one. */
export async function serve(major, transport, build) {
  if (transport === "stdio" && major === "1") {
    const { StdioServerTransport } = await import("@modelcontextprotocol/sdk/server/stdio.js");
    await build().connect(new StdioServerTransport());
  } else if (transport === "stdio") {
    (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
  } else {
    const streamable = major === "1" ? withSessions : withoutSessions;
    const listener = createServer(await (transport === "sse" ? withOneStream : streamable)(build));
    listener.listen(0, "127.0.0.1", () => console.log(String(listener.address().port)));
  }
}

async function withoutSessions(build) {
  const { createMcpHandler } = await import("@modelcontextprotocol/server");
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  return toNodeHandler(createMcpHandler(build));
}

async function withSessions(build) {
  const sdk = await import("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const sessions = new Map();
  return async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new sdk.StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  };
}

async function withOneStream(build) {
  const { SSEServerTransport } = await import("@modelcontextprotocol/sdk/server/sse.js");
  const sessions = new Map();
  return async (request, response) => {
    if (request.method === "POST") {
      return sessions.get(request.url.split("=")[1]).handlePostMessage(request, response);
    }
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    await build().connect(transport);
  };
}
