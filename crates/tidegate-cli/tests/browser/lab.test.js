import assert from "node:assert/strict";
import { after, test } from "node:test";

import { tidegate } from "./binary.js";
import { assertUsable, launch, open, shows } from "./harness.js";

const { lab, stop } = await tidegate(["lab", "--listen", "0"], "lab");
const browser = await launch();
after(() => Promise.all([browser.close(), stop()]));

const figures = (page) => page.locator(".figures dd").allTextContents();

test("it opens on twelve lanes, and every preset draws", async (t) => {
  const page = await open(t, browser, lab);
  await shows(page, "#summary", "4 admitted, 8 rejected");
  assert.equal(await page.locator(".track .running").count(), 4);
  assert.equal(await page.locator(".track .cross").count(), 8);

  for (const link of await page.locator("#presets a").all()) {
    await link.click();
    await page.locator('#results[aria-busy="false"]:not([inert])').waitFor();
    assert.equal(await link.getAttribute("aria-current"), "true");
    assert(await page.locator(".track i, .chart path").count());
  }
  await page.goBack();
  await shows(page, "#title", "Impatient callers");
});

test("a change is run, and the URL holds it", async (t) => {
  const page = await open(t, browser, lab);
  await page.getByLabel("Limit, or auto").first().fill("6");
  await page.getByLabel("Give up after").fill("150 ms");
  await shows(page, ".key", "2 gave up");
  await shows(page, ".notice", "The limit is above the capacity");
  assert.equal(await page.locator(".track .orphan").count(), 2);

  const copy = await open(t, browser, page.url());
  await shows(copy, "#summary", "6 admitted");
  assert.deepEqual(await figures(copy), await figures(page));
});

test("a prediction comes before the result, by keyboard alone", async (t) => {
  const page = await open(t, browser, `${lab}/#predict`);
  await shows(page, "#guess", "of 12 calls");
  assert.equal(await page.locator(".result").count(), 0);

  await page.getByLabel("Let me predict first").focus();
  await page.keyboard.press("Tab");
  await page.keyboard.type("6\n");
  await shows(page, ".verdict:focus", /You said 6, and it was 8\. 8 calls found the limit reached/);
});

test("setups are added and removed", async (t) => {
  const page = await open(t, browser, lab);
  await page.getByRole("button", { name: "Compare another setup" }).click();
  await page.getByRole("group", { name: "Setup B" }).getByLabel("Policy").selectOption("block");
  await shows(page, "#summary", /8 rejected.*12 admitted/);

  await page.locator("summary").first().click();
  await page.getByRole("button", { name: "Remove" }).first().click();
  await shows(page, "#summary", /^Limit 4, block: 12 admitted, 0 rejected\.$/);
  assert.equal(new URL(page.url()).search, "?a.policy=block");
});

test("the settings can be copied", async (t) => {
  const page = await open(t, browser, lab, { permissions: ["clipboard-read", "clipboard-write"] });
  await page.getByRole("button", { name: "TOML" }).click();
  await page.getByRole("button", { name: "Copy" }).click();
  await shows(page, ".copy", "Copied");
  assert.match(await page.evaluate("navigator.clipboard.readText()"), /^\[gates.backend]\nlimit = 4\npolicy = "shed"/);
});

test("a mistake is shown at its field, as text", async (t) => {
  const page = await open(t, browser, `${lab}/?latency=${encodeURIComponent("<b>soon</b>")}`);
  await shows(page, "#problem", 'Mean latency: "<b>soon</b>" is not a duration');
  assert.equal(await page.getByLabel("Mean latency").getAttribute("aria-invalid"), "true");

  await page.getByLabel("Mean latency").fill("2s");
  await shows(page, "#summary", "4 admitted");
  assert.equal(await page.locator("#problem:visible, #mistake").count(), 0);

  await page.goto(`${lab}/?excess=melt&limmit=3`);
  await shows(page, "#problem", "left it out: excess=melt, limmit=3");
});

test("charts are read with the arrow keys", async (t) => {
  const page = await open(t, browser, `${lab}/?calls=80&a.policy=block`);
  const chart = page.getByRole("slider", { name: "Queue over time" });
  await chart.press("Home");
  await chart.press("ArrowRight");
  assert.equal(await chart.getAttribute("aria-valuetext"), "100\u00a0ms: waiting at the gate 72");
});

test("timelines and charts are usable in light, in dark and on a phone", async (t) => {
  for (const calls of [12, 200]) {
    const page = await open(t, browser, `${lab}/?calls=${calls}&capacity=2&patience=150ms&setups=2&b.policy=block`);
    await shows(page, ".masthead", "simulated time");
    await shows(page, "#summary", "admitted");
    await assertUsable(page);
  }
});
