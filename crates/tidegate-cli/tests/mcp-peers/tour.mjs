// Uses every feature of the reference server, and prints what each answered as JSON.
// Usage: tour.mjs 'URL or [COMMAND, ARG...], as JSON'
//
// Behind a gate with a limit of 2, the gate is full throughout. One call holds a slot for the whole
// tour. Each tool takes the other, and so does a second long call while the rest is tried.

import * as types from "@modelcontextprotocol/sdk/types.js";
import { connect } from "./sdk.mjs";

const seen = { tools: {}, asked: [], progress: [], notices: {} };
const task = { taskId: "mine", ttl: null, createdAt: "2026-01-01T00:00:00Z" };
task.lastUpdatedAt = task.createdAt;
const sample = { role: "assistant", model: "m", content: { type: "text", text: "a sample" } };
const form = { action: "accept", content: { name: "Ada", interpretation: "snake" } };
const listeners = new Map();

function prepare(client) {
  let taskResult;
  const answerWith = (result) => (request) => {
    seen.asked.push(request.method);
    taskResult = result;
    return request.params.task ? { task: { ...task, status: "working" } } : result;
  };
  client.setRequestHandler(types.CreateMessageRequestSchema, answerWith(sample));
  client.setRequestHandler(types.ElicitRequestSchema, answerWith(form));
  client.setRequestHandler(types.GetTaskRequestSchema, () => ({ ...task, status: "completed" }));
  client.setRequestHandler(types.GetTaskPayloadRequestSchema, () => taskResult);
  client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///r" }] }));
  client.fallbackNotificationHandler = async ({ method, params }) => {
    if (!params?.data?.includes("oots")) listeners.get(method)?.(params);
  };
  // The SDK's own handler loses a notification that is read together with the result.
  client.setNotificationHandler(types.ProgressNotificationSchema, ({ params }) => {
    const occupier = listeners.get(params.progressToken);
    if (occupier) occupier();
    else seen.progress.push(params);
  });
}

const next = (event) => new Promise((resolve) => listeners.set(event, resolve));
const capabilities = {
  sampling: {},
  elicitation: { form: {}, url: {} },
  roots: {},
  tasks: { requests: { sampling: { createMessage: {} }, elicitation: { create: {} } } },
};
const client = await connect("1", JSON.parse(process.argv[2]), capabilities, prepare);
const send = (method, params, options) =>
  client.request({ method, params }, types.ResultSchema, options);
const call = (name, input, more, options) =>
  send("tools/call", { name, arguments: input, ...more }, options);

/** Starts a call that outlasts the tour, and resolves to its canceller once the server runs it. */
async function occupy(progressToken) {
  const [caller, started] = [new AbortController(), next(progressToken)];
  const [input, more] = [{ duration: 500, steps: 2000 }, { _meta: { progressToken } }];
  const options = { signal: caller.signal, timeout: 500_000 };
  call("trigger-long-running-operation", input, more, options).catch(() => {});
  await started;
  return caller;
}

const holder = await occupy("first");
const second = await occupy("second");
let probed = false;
const probe = call("echo", { message: "probe" }).then(() => (probed = true));

const uri = "demo://resource/dynamic/text/1";
const prompts = {
  "simple-prompt": {},
  "args-prompt": { city: "Oslo" },
  "completable-prompt": { department: "Engineering", name: "Alice" },
  "resource-prompt": { resourceType: "Text", resourceId: "1" },
};
const ref = { type: "ref/prompt", name: "completable-prompt" };
const { resources } = await send("resources/list");
const requests = [
  ["ping"],
  ["tools/list"],
  ["prompts/list"],
  ["tasks/list"],
  ["resources/list"],
  ["resources/templates/list"],
  ["logging/setLevel", { level: "debug" }],
  ["resources/subscribe", { uri }],
  ["completion/complete", { ref, argument: { name: "department", value: "E" } }],
  ...Object.entries(prompts).map(([name, input]) => ["prompts/get", { name, arguments: input }]),
  ...[{ uri }, { uri: uri.replace("text", "blob") }, ...resources].map((resource) => [
    "resources/read",
    { uri: resource.uri },
  ]),
  ["no/such/method"],
];
seen.server = [client.getServerCapabilities(), client.getInstructions()];
seen.requests = [];
for (const [method, params] of requests) {
  seen.requests.push([method, await send(method, params).catch(String)]);
}
const probeWaited = !probed;
second.abort();
await probe;

const inputs = {
  echo: { message: "héllo \n 🌊" },
  "get-annotated-message": { messageType: "error", includeImage: true },
  "get-structured-content": { location: "Chicago" },
  "get-sum": { a: 1, b: 2 },
  "gzip-file-as-resource": { data: "data:text/plain,hello", outputType: "resource" },
  "trigger-long-running-operation": { duration: 0.1, steps: 4 },
  "trigger-sampling-request": { prompt: "p" },
  "trigger-sampling-request-async": { prompt: "p" },
  "trigger-url-elicitation": { url: "http://127.0.0.1/", elicitationId: "e" },
};
const notices = {
  "toggle-simulated-logging": "notifications/message",
  "toggle-subscriber-updates": "notifications/resources/updated",
};
for (const { name, execution } of (await send("tools/list")).tools) {
  if (execution?.taskSupport === "required") {
    const { taskId } = (await call(name, { topic: "t", ambiguous: true }, { task: {} })).task;
    seen.tools[name] = await send("tasks/result", { taskId });
    seen.task = (await send("tasks/get", { taskId })).status;
    continue;
  }
  const notice = notices[name] && next(notices[name]);
  seen.tools[name] = await call(name, inputs[name] ?? {}, { _meta: { progressToken: name } });
  if (notice) seen.notices[name] = await notice;
}
seen.requests.push(await send("resources/unsubscribe", { uri }));
holder.abort();
await client.close();

const randomIds = /[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}/g;
console.log(JSON.stringify({ probeWaited, seen }).replace(randomIds, "ID"));
