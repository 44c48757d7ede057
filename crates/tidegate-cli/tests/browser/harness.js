// Headless Chromium, and the checks that both pages must pass.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import axe from "axe-core";
import { chromium } from "playwright-core";

export const DESKTOP = { width: 1360, height: 900 };
export const PHONE = { width: 360, height: 740 };
/** Only a failing test waits this long. */
const PATIENCE_MS = 60_000;

export function launch() {
  const folders = process.env.PATH.split(delimiter);
  const executablePath = folders.map((folder) => join(folder, "chromium")).find(existsSync);
  assert(executablePath, "chromium is not on PATH: run scripts/test");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Opens a page that fails the test if it throws, breaks its policy or asks another host for anything. */
export async function open(test, browser, url, options = {}) {
  const context = await browser.newContext({ viewport: DESKTOP, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Waits until something that `selector` finds has this text. */
export const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** No accessibility rule is broken, contrast included, and nothing scrolls sideways. */
export async function assertUsable(page) {
  await page.evaluate(axe.source);
  for (const [colorScheme, viewport] of [["light", DESKTOP], ["dark", PHONE]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
    assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`)), []);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), viewport.width);
  }
}
