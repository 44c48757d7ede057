// What tenants.py does, with OpenAI's Node client.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";

async function callForever(client, { model, sizes, streams }) {
  for (;;) {
    const [input, output] = sizes[Math.floor(Math.random() * sizes.length)];
    const messages = [{ role: "user", content: `${output}${" harbour".repeat(input - 1)}` }];
    const stream = Math.random() < streams;
    try {
      const answer = await client.chat.completions.create({ model, messages, max_tokens: output, stream });
      if (stream) await Array.fromAsync(answer);
    } catch {
      await sleep(200);
    }
  }
}

for (const tenant of JSON.parse(readFileSync(process.argv[3], "utf8"))) {
  const options = { apiKey: "k", maxRetries: 0, defaultHeaders: { "X-Tenant": tenant.name } };
  const clients = tenant.urls.map((url) => new OpenAI({ baseURL: `${url}/v1`, ...options }));
  for (let number = 0; number < tenant.callers; number++) callForever(clients[number % clients.length], tenant);
}
