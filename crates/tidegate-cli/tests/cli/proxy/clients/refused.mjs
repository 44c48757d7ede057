// Calls a gate whose slot is taken, and prints the error that each client shows its user.

import { Ollama } from "ollama";
import OpenAI from "openai";

const [url] = process.argv.slice(2);
const chat = { model: "any", messages: [{ role: "user", content: "How is the water?" }] };
const show = (error) => console.log("shown", error.message);

const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: "sk-test", maxRetries: 0 });
await openai.chat.completions.create(chat).catch(show);
await new Ollama({ host: url }).chat(chat).catch(show);
// The client waits on, so that it is sure to hear the gate act on the timeout that it states.
const hurried = { headers: { "X-Stainless-Timeout": "1" } };
await openai.chat.completions.create(chat, hurried).catch(show);
