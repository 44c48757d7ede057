// The reference server, on loopback, with a clock and dice that give the same in every run.
// Usage: everything.mjs stdio|http

import { createServer } from "@modelcontextprotocol/server-everything/dist/server/index.js";
import { serve } from "./sdk.mjs";

Date.prototype.toLocaleTimeString = () => "noon";
Math.random = () => 0.5;
await serve("1", process.argv[2], () => createServer().server);
// Its tasks' timers would keep it alive.
if (process.argv[2] === "stdio") process.stdin.on("end", () => process.exit());
