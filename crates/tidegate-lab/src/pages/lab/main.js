// The lab: keeps the form, the URL and the results in step. All simulation is done by the server.

import { find, html, say } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { SETUPS, ScenarioForm } from "./form.js";
import { drawResults } from "./results.js";

/** @typedef {{name: string, title: string, lesson: string, query: string}} Preset */

/** Long enough not to run on each key of a number, and short enough to feel live. */
const TYPING_MS = 200;
const OWN = { title: "Your own scenario", lesson: "The address of this page holds it, so a link shares it." };

const catalogue = await (await fetch("lab/presets.json")).json();
/** @type {Preset[]} */
const presets = catalogue.presets;
const results = find("#results", HTMLElement);
const problem = find("#problem", HTMLElement);
const predict = find("#predict-first", HTMLInputElement);
const guess = find("#guess", HTMLFormElement);

let typing = 0;
let running = new AbortController();
const form = new ScenarioForm(catalogue, () => {
  clearTimeout(typing);
  results.ariaBusy = "true";
  typing = setTimeout(update, TYPING_MS);
});

/** @param {string} query */
const canonical = (query) => [...new URLSearchParams(query)].map((pair) => pair.join("=")).sort().join("&");
/** @param {string} query */
const address = (query) => location.pathname + (query && `?${query}`) + (predict.checked ? "#predict" : "");

/** @param {string} message Empty if all is well. */
function complain(message) {
  problem.hidden = !message;
  say(problem, message);
}

/**
 * Runs the form's scenario. Returns nothing if it failed, or if a newer run has taken over.
 * @param {AbortSignal} signal
 * @returns {Promise<import("./results.js").Report | undefined>}
 */
async function simulate(signal) {
  try {
    const response = await fetch(`run?${form.query}`, { signal });
    const body = await response.json();
    const label = form.mark(response.ok ? null : body);
    if (response.ok) return body;
    complain(label ? `${label}: ${body.message}` : body.message);
  } catch {
    if (!signal.aborted) complain("The lab does not answer. Is “tidegate lab” still running?");
  }
}

/** @param {import("./results.js").Report} report @param {number[]} guesses */
function reveal(report, guesses) {
  guess.hidden = true;
  results.replaceChildren(...drawResults(report, guesses));
  const lines = report.setups.map(
    ({ title, admitted, outcomes }) => `${title}: ${count(admitted)} admitted, ${count(outcomes.rejected ?? 0)} rejected.`,
  );
  say(find("#summary", HTMLElement), lines.join(" "));
}

/** Keeps the results back until there is a guess for each setup. @param {import("./results.js").Report} report */
function ask(report) {
  const inputs = report.setups.map(({ calls }) => html("input", { type: "number", min: 0, max: calls, required: "" }));
  const labels = report.setups.map(({ title, calls }, index) =>
    html("label", {}, `${SETUPS[index].toUpperCase()}: ${title}, of ${count(calls)} calls`, inputs[index]),
  );
  find("#guesses", HTMLElement).replaceChildren(...labels);
  results.replaceChildren();
  say(find("#summary", HTMLElement), "");
  guess.hidden = false;
  guess.onsubmit = (event) => {
    event.preventDefault();
    reveal(report, inputs.map((input) => input.valueAsNumber));
    find(".verdict", HTMLElement).focus();
  };
}

/** @param {string} [remark] Shown above the results. */
async function update(remark = "") {
  running.abort();
  const { signal } = (running = new AbortController());
  history.replaceState(null, "", address(form.query));
  const preset = presets.find(({ query }) => canonical(query) === canonical(form.query));
  say(find("#title", HTMLElement), (preset ?? OWN).title);
  say(find("#lesson", HTMLElement), (preset ?? OWN).lesson);
  links.forEach((link, index) => (link.ariaCurrent = presets[index] === preset ? "true" : null));

  results.ariaBusy = "true";
  const report = await simulate(signal);
  if (signal.aborted) return;
  results.ariaBusy = "false";
  results.inert = !report;
  if (!report) return;
  complain(remark);
  form.describe(report.setups.map(({ title }) => title));
  if (predict.checked) ask(report);
  else reveal(report, []);
}

function openAddress() {
  predict.checked = location.hash === "#predict";
  const unknown = form.load(location.search);
  update(unknown.length ? `The lab does not know this part of the link, and left it out: ${unknown.join(", ")}` : "");
}

const links = presets.map(({ name, query }) => {
  const link = html("a", { href: `?${query}` }, name);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", address(query));
    openAddress();
  });
  return link;
});
find("#presets", HTMLElement).append(...links);
find(".jump", HTMLElement).addEventListener("click", (event) => {
  event.preventDefault();
  find("#scenario select", HTMLElement).focus();
});
predict.addEventListener("change", () => update());
addEventListener("popstate", openAddress);
openAddress();
