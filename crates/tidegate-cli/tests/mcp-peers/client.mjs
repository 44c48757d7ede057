// Plays each scene against its own server, and prints what came back as JSON.
// Usage: client.mjs 1|2 '{"SCENE": URL or [COMMAND, ARG...], ...}'

import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "./sdk.mjs";

const [major, servers] = process.argv.slice(2);

async function call(client, name, input, signal, more = {}) {
  const options = [...(major === "1" ? [undefined] : []), { signal, ...more }];
  const result = await client.callTool({ name, arguments: input }, ...options);
  const text = result.content[0].text;
  return result.isError ? `${result._meta["tidegate/rejection"].reason}: ${text}` : text;
}

async function burst(client, refusals) {
  const calls = Array.from({ length: 12 }, () => call(client, "work", { ms: 20 }));
  const pending = new Set(calls);
  for (const each of calls) each.finally(() => pending.delete(each));
  while (pending.size > 12 - refusals) await Promise.race(pending);
  await call(client, "release", { running: 4 });
  return Promise.all(calls);
}

async function cancel(client) {
  await call(client, "release", { running: 0 });
  for (let i = 0; i < 4; i++) await call(client, "work", { ms: 0 });
  const first = await call(client, "work", { ms: 1000 });
  const caller = new AbortController();
  call(client, "work", { ms: 800 }, caller.signal).catch(() => {});
  await call(client, "release", { running: 1 });
  caller.abort();
  return [first, await call(client, "work", { ms: 0 })];
}

async function withdraw(client) {
  await call(client, "work", { ms: "no number" }).catch(() => {});
  for (let round = 0; round < 5; round++) {
    const caller = new AbortController();
    for (let i = 0; i < 4; i++) call(client, "work", { ms: 50_000 }, caller.signal).catch(() => {});
    await call(client, "release", { running: 4 });
    await sleep(50);
    caller.abort();
  }
}

/** A call that waits for longer than its client bears silence, behind one of 15 s. */
async function outwait(client) {
  await call(client, "release", { running: 0 });
  const [first, heard] = [call(client, "work", { ms: 15_000 }), []];
  await call(client, "release", { running: 1 });
  const onprogress = ({ progress }) => heard.push(progress);
  const options = { timeout: 14_000, resetTimeoutOnProgress: true, onprogress };
  return [await call(client, "work", { ms: 100 }, undefined, options), await first, heard];
}

const scenes = {
  wait: (client) => burst(client, 0),
  shed: (client) => burst(client, 8),
  cancel,
  withdraw,
  outwait,
};
const seen = {};
for (const [scene, server] of Object.entries(JSON.parse(servers))) {
  const client = await connect(major, server);
  const answers = await scenes[scene](client);
  seen[scene] = { answers, counts: await call(client, "report", {}) };
  seen.revision = client.getNegotiatedProtocolVersion?.();
  await client.close();
}
console.log(JSON.stringify(seen));
