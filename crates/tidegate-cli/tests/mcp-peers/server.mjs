// A server that counts its own calls, with the tools of server.py.
// Usage: server.mjs 1|2 stdio|http|sse

import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { serve } from "./sdk.mjs";

const [major, transport] = process.argv.slice(2);
const { McpServer } = await import(
  major === "1" ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server"
);
const counts = { running: 0, peak: 0, finished: 0, released: false };

async function until(condition) {
  while (!condition()) await sleep(5);
}

const tools = {
  async work({ ms }) {
    counts.peak = Math.max(counts.peak, ++counts.running);
    await until(() => counts.released);
    await sleep(ms);
    counts.running--;
    counts.finished++;
    return "done";
  },
  async release({ running }) {
    await until(() => counts.running >= running);
    counts.released = true;
    return "released";
  },
  async report() {
    const text = `peak ${counts.peak}, finished ${counts.finished}`;
    Object.assign(counts, { peak: 0, finished: 0, released: false });
    return text;
  },
};

await serve(major, transport, () => {
  const server = new McpServer({ name: "counting", version: "1" });
  const inputSchema = z.object({ ms: z.number().optional(), running: z.number().optional() });
  for (const [name, tool] of Object.entries(tools)) {
    server.registerTool(name, { inputSchema }, async (input) => ({
      content: [{ type: "text", text: await tool(input) }],
    }));
  }
  return server;
});
