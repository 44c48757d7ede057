import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { tidegate } from "./binary.js";
import { assertUsable, launch, open, shows } from "./harness.js";

const browser = await launch();
after(() => browser.close());

/** A proxy before a dependency that answers /quota with a 429, and holds everything else. */
async function start(t, name, admin = "0") {
  const held = [];
  const dependency = createServer((request, response) => {
    if (request.url === "/quota") response.writeHead(429, { "retry-after": "50" }).end();
    else held.push(response);
  });
  await once(dependency.listen(0, "127.0.0.1"), "listening");
  const upstream = `http://127.0.0.1:${dependency.address().port}`;
  const flags = `--upstream ${upstream} --listen 0 --admin ${admin} --limit 2 --queue 3 --max-wait 5min --key-header none`;
  const process = await tidegate(["proxy", "--name", name, ...flags.split(" ")], "proxy", "admin");
  t.after(async () => {
    await process.stop();
    dependency.close().closeAllConnections();
  });
  const call = (path) => fetch(process.proxy + path).then((response) => response.status, String);
  return { ...process, held, call };
}

test("it follows calls as they run, wait and are rejected", async (t) => {
  const { admin, call, held } = await start(t, "search");
  const page = await open(t, browser, admin);
  await shows(page, ".gate .pill", "Idle");
  await shows(page, ".facts", "Limit for this process");

  for (let calls = 0; calls < 9; calls++) call("/slow");
  await shows(page, "figcaption", /In flight\s*2 of 2/);
  await shows(page, "figcaption", /Queue\s*3 of 3/);
  await shows(page, '[aria-label="Rejections by reason"] tr', /queue full\s*4/);
  await shows(page, '[aria-label="Longest-running calls"] tr:nth-child(2)', "GET /");
  await assertUsable(page);

  for (const response of held.splice(0)) response.end();
  await shows(page, "figcaption", /Queue\s*1 of 3/);
  await shows(page, "tr", /admitted\s*4/);
  await page.locator("figure", { hasText: "Queue delay" }).locator('path.solid[d^="M"]').waitFor({ state: "attached" });
});

test("it shows a pause, and a name as text", async (t) => {
  const name = `<img src=x onerror="alert(1)">${"w".repeat(100)}`;
  const { admin, call } = await start(t, name);
  assert.equal(await call("/quota"), 429);

  const page = await open(t, browser, admin);
  await shows(page, ".gate .pill", /Paused for [\d.]+\ss/);
  assert.equal(await page.locator(".gate h2").textContent(), name);
  await assertUsable(page);
});

test("it says when the process is frozen or gone, and finds it again", async (t) => {
  const first = await start(t, "before");
  const page = await open(t, browser, first.admin);
  await shows(page, "#connection", "Live");

  first.child.kill("SIGSTOP");
  await shows(page, "#connection", "Connection lost");
  await shows(page, "#lost", "These figures are from");
  await first.stop();

  await start(t, "after", new URL(first.admin).port);
  await shows(page, "#connection", "Live");
  assert.deepEqual(await page.locator(".gate h2").allTextContents(), ["after"]);
  assert(await page.locator("#lost").isHidden());
});

test("it shows a store that does not answer, and a reload that was refused", async (t) => {
  const hangsUp = createServer().on("connection", (socket) => socket.destroy());
  await once(hangsUp.listen(0, "127.0.0.1"), "listening");
  const address = `127.0.0.1:${hangsUp.address().port}`;
  const folder = await mkdtemp(join(tmpdir(), "tidegate-"));
  const file = join(folder, "tidegate.toml");
  await writeFile(
    file,
    `listen = "0"\nadmin = "0"\nstore.redis = "redis://${address}"\ngates.a.limit = 2\n` +
      `routes = [{ upstream = "http://${address}", gate = "a" }]`,
  );
  const proxy = await tidegate(["proxy", "--config", file], "proxy", "admin");
  t.after(async () => {
    await proxy.stop();
    hangsUp.close();
    await rm(folder, { recursive: true });
  });
  const page = await open(t, browser, proxy.admin);
  await shows(page, ".gate .pill", "Store unreachable");
  await shows(page, ".facts", "Limit shared by the deployment");
  assert(await page.locator("#reload").isHidden());

  await writeFile(file, "[broken");
  proxy.child.kill("SIGHUP");
  await page.locator("#reload").waitFor();
  await assertUsable(page);
});
