#!/usr/bin/env node
// The adaptive limit, `order = auto` and fairness among keys over real HTTP, and the lab's speed.
// Everything is counted at the dependency or at the callers. It takes about three minutes.
//
//   cargo build --release -p tidegate-cli && TIDEGATE=target/release/tidegate crates/tidegate-cli/benches/overload.js

import { once } from "node:events";
import { Agent, createServer, get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { tidegate } from "../tests/browser/binary.js";

const WORK_MS = 100;
const percent = (share) => `${(share * 100).toFixed(1)}%`;

/** Runs `load` through a proxy with these flags, before a dependency with this many workers. */
async function trial({ flags, workers, refuses = false }, load) {
  const dependency = { workers, busy: 0, queue: [], served: [], refused: [] };
  const work = async () => {
    while (dependency.busy < dependency.workers && dependency.queue.length) {
      const { response, arrived } = dependency.queue.shift();
      dependency.busy++;
      const began = performance.now();
      await sleep(WORK_MS * (0.6 + 0.8 * Math.random()));
      const at = performance.now();
      dependency.served.push({ at, work: at - began, latency: at - arrived });
      dependency.busy--;
      response.end("ok");
    }
  };
  const server = createServer((_, response) => {
    if (refuses && dependency.busy >= dependency.workers) {
      dependency.refused.push({ at: performance.now() });
      return response.writeHead(503).end();
    }
    dependency.queue.push({ response, arrived: performance.now() });
    work();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const upstream = `http://127.0.0.1:${server.address().port}`;
  const { proxy, stop } = await tidegate(`proxy --upstream ${upstream} --listen 0 ${flags}`.split(" "), "proxy");
  const agent = new Agent({ keepAlive: true, maxFreeSockets: 1000 });
  const call = (options) =>
    new Promise((resolve) => {
      const answered = (response) => response.resume().on("close", () => resolve(response.statusCode === 200));
      get(proxy, { agent, ...options }, answered).on("error", () => resolve(false));
    });
  await load(call, dependency);
  await stop();
  agent.destroy();
  server.close().closeAllConnections();
}

/** Calls at random for `seconds`, and returns whether each was answered within five service times. */
async function openLoop(call, perSecond, seconds, headers) {
  const [calls, began] = [[], performance.now()];
  for (let due = 0; due < seconds * 1000; due -= (Math.log(1 - Math.random()) * 1000) / perSecond) {
    if (began + due > performance.now() + 1) await sleep(began + due - performance.now());
    const inTime = () => performance.now() - began <= seconds * 1000;
    calls.push(call({ headers, signal: AbortSignal.timeout(5 * WORK_MS) }).then((ok) => ({ ok, inRun: inTime() })));
  }
  return Promise.all(calls);
}

async function adaptive(refuses) {
  await trial({ flags: "--limit auto", workers: 40, refuses }, async (call, dependency) => {
    let running = true;
    const callers = Array.from({ length: 200 }, async () => {
      while (running) await call({});
    });
    for (const workers of [40, 10]) {
      dependency.workers = workers;
      await sleep(3000);
      const from = performance.now();
      await sleep(12_000);
      const [served, refused] = [dependency.served, dependency.refused].map((all) => all.filter(({ at }) => at >= from));
      const sum = (field) => served.reduce((total, one) => total + one[field], 0);
      const cells = [
        percent(sum("work") / (workers * (performance.now() - from))),
        `${(sum("latency") / sum("work")).toFixed(2)}x`,
        percent(refused.length / (refused.length + served.length)),
      ];
      console.log(`| ${workers} workers, ${refuses ? "answers 503" : "queues"} | ${cells.join(" | ")} |`);
    }
    running = false;
    await Promise.all(callers);
  });
}

async function overload() {
  const [workers, seconds] = [8, 12];
  const capacity = (workers * 1000) / WORK_MS;
  const setup = { flags: `--limit ${workers}`, workers };
  console.log("\n| load | answered in time, of capacity | with a stated deadline |\n|---|---|---|");
  for (const load of [1.5, 3, 10]) {
    const cells = [];
    for (const headers of [{}, { "tidegate-timeout": `${5 * WORK_MS}ms` }]) {
      await trial(setup, async (call) => {
        const calls = await openLoop(call, load * capacity, seconds, headers);
        cells.push(percent(calls.filter(({ ok, inRun }) => ok && inRun).length / (capacity * seconds)));
      });
    }
    console.log(`| ${load}x | ${cells.join(" | ")} |`);
  }
  await trial(setup, async (call) => {
    const key = (name, load) => openLoop(call, load * capacity, 20, { authorization: `Bearer ${name}` });
    const [light] = await Promise.all([key("light", 0.25), key("heavy", 10)]);
    console.log(`\nBeside a key at 20x its share, a light key lost ${light.filter(({ ok }) => !ok).length} of ${light.length} calls.`);
  });
}

async function lab() {
  const { lab, stop } = await tidegate(["lab", "--listen", "0"], "lab");
  const steady = "load=steady&rate=1000/s&duration=100s&capacity=50&spread=wide&patience=1s&a.policy=timeout";
  const runs = {
    "12 calls": "",
    "100,000 at once, all waiting": "calls=100000&a.policy=block&a.queue=100000",
    "100,000 at twice capacity, adaptive": `${steady}&a.limit=auto`,
    "250,000, three setups": `${steady}&duration=250s&a.limit=auto&setups=3&b.policy=timeout&b.limit=50&c.gate=off`,
  };
  console.log("\n| lab run | answered in, median of 5 |\n|---|---|");
  for (const [name, query] of Object.entries(runs)) {
    const times = [];
    while (times.length < 5) {
      const began = performance.now();
      const { message } = await (await fetch(`${lab}/run?${query}`)).json();
      if (message) throw new Error(message);
      times.push(performance.now() - began);
    }
    console.log(`| ${name} | ${times.sort((a, b) => a - b)[2].toFixed(0)} ms |`);
  }
  await stop();
}

const wanted = (name) => process.argv.length === 2 || process.argv.includes(name);
if (wanted("adaptive")) {
  console.log("| dependency | throughput | latency | overloaded |\n|---|---|---|---|");
  await adaptive(false);
  await adaptive(true);
}
if (wanted("overload")) await overload();
if (wanted("lab")) await lab();
