// A web page that calls an API through the proxy.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { tidegate } from "./binary.js";
import { launch } from "./harness.js";

/** Runs in the page. JSON makes the browser send a preflight first. */
async function post(url) {
  try {
    const response = await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: "{}" });
    return [response.status, response.headers.get("tidegate-reason"), (await response.json()).reason ?? null];
  } catch {
    return "hidden";
  }
}

test("a preflight spends nothing, and only an allowed page reads its rejection", async (t) => {
  // It serves the pages too. It allows only the one on localhost.
  const server = createServer((request, response) => {
    const { origin } = request.headers;
    if (origin?.startsWith("http://localhost:")) {
      response.setHeader("access-control-allow-origin", origin);
      response.setHeader("access-control-allow-headers", "content-type");
    }
    response.end("{}");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const flags = `proxy --upstream http://127.0.0.1:${port} --listen 0 --limit 4 --rate 1/h`;
  const [gate, browser] = await Promise.all([tidegate(flags.split(" "), "proxy"), launch()]);
  t.after(async () => {
    await Promise.all([gate.stop(), browser.close()]);
    server.close().closeAllConnections();
  });

  const page = await browser.newPage();
  await page.goto(`http://localhost:${port}/`);
  assert.deepEqual(await page.evaluate(post, gate.proxy), [200, null, null]);
  assert.deepEqual(await page.evaluate(post, gate.proxy), [429, "rate_limited", "rate_limited"]);
  await page.goto(`http://127.0.0.1:${port}/`);
  assert.equal(await page.evaluate(post, gate.proxy), "hidden");
});
