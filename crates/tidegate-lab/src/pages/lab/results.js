// A card for each setup: what became of the calls, why, and the settings to take away.

import { html, say } from "../shared/dom.js";
import { count, time } from "../shared/format.js";
import { drawCharts } from "./charts.js";
import { SETUPS } from "./form.js";
import { drawTimeline } from "./timeline.js";

/**
 * @typedef {object} Outcome
 * @property {string} title
 * @property {number} calls
 * @property {number} admitted
 * @property {number} over_capacity
 * @property {Record<string, number | undefined>} outcomes
 * @property {number | null} p99_ms
 * @property {string[]} why
 * @property {{title: string, detail: string}[]} warnings
 * @property {Record<string, string> | null} snippets
 * @property {import("./timeline.js").Lane[]} lanes
 * @property {import("./charts.js").Point[]} points
 *
 * @typedef {{span_ms: number, setups: Outcome[]}} Report
 */

const ENDINGS = {
  answered: "answered",
  rejected: "rejected",
  abandoned: "gave up",
  refused: "refused by the dependency",
  unfinished: "unfinished",
};
const SNIPPETS = { command: "Command", toml: "TOML", rust: "Rust" };
/** The kind of snippet last looked at, which the next run shows too. */
let chosen = "command";

/** @param {Report} report @param {number[]} guesses One for each setup, or none. */
export function drawResults(report, guesses) {
  return report.setups.map((setup, index) => {
    const letter = html("span", { class: "letter" }, SETUPS[index].toUpperCase());
    const warnings = setup.warnings.map(({ title, detail }) =>
      html("p", { class: "notice warn" }, html("strong", {}, title), " ", detail),
    );
    const why = html("ul", { class: "why" }, ...setup.why.map((line) => html("li", {}, line)));
    // Every card has the same five rows, so that cards side by side line up.
    return html(
      "article",
      { class: "card result" },
      html("header", {}, html("h3", {}, letter, " ", setup.title), index in guesses && verdict(setup, guesses[index])),
      html("section", {}, figures(setup), endings(setup)),
      html("section", {}, setup.points.length ? drawCharts(setup, report) : drawTimeline(setup.lanes, report.span_ms)),
      html("section", {}, html("h4", {}, "Why"), why, ...warnings),
      html("section", {}, setup.snippets ? snippets(setup.snippets) : html("p", { class: "muted" }, "Nothing to set up.")),
    );
  });
}

/** @param {Outcome} setup @param {number} guess */
function verdict({ outcomes, why }, guess) {
  const rejected = outcomes.rejected ?? 0;
  const opening = guess === rejected ? `Right: ${count(guess)}.` : `You said ${count(guess)}, and it was ${count(rejected)}.`;
  const tone = guess === rejected ? "good" : "plain";
  return html("p", { class: `verdict ${tone}`, tabindex: -1 }, html("strong", {}, opening), " ", why[0]);
}

/** @param {Outcome} setup */
function figures({ admitted, outcomes, over_capacity, p99_ms }) {
  const all = [
    ["Admitted", count(admitted)],
    ["Rejected", count(outcomes.rejected ?? 0)],
    ["Over capacity", count(over_capacity), over_capacity > 0 ? "bad" : ""],
    ["p99 to answer", p99_ms === null ? "–" : time(p99_ms)],
  ];
  const figure = (/** @type {string[]} */ [name, value, tone = ""]) =>
    html("div", { class: tone }, html("dt", { class: "caption" }, name), html("dd", {}, value));
  return html("dl", { class: "figures" }, ...all.map(figure));
}

/** One bar that every call has a part in. @param {Outcome} setup */
function endings({ outcomes }) {
  const bar = html("div", { class: "bar", "aria-hidden": "true" });
  const key = html("ul", { class: "key" });
  for (const [ending, label] of Object.entries(ENDINGS)) {
    const calls = outcomes[ending];
    if (!calls) continue;
    bar.appendChild(html("i", { class: `fill ${ending}` })).style.flexGrow = String(calls);
    key.append(html("li", {}, html("i", { class: `fill ${ending}` }), html("b", {}, count(calls)), ` ${label}`));
  }
  return html("div", {}, bar, key);
}

/** @param {Record<string, string>} texts */
function snippets(texts) {
  const code = html("code");
  const copy = html("button", { type: "button", class: "copy", "aria-live": "polite" });
  const tabs = Object.entries(SNIPPETS).map(([kind, label]) => {
    const tab = html("button", { type: "button", value: kind }, label);
    tab.addEventListener("click", () => choose((chosen = kind)));
    return tab;
  });
  /** @param {string} kind */
  function choose(kind) {
    for (const tab of tabs) tab.ariaPressed = String(tab.value === kind);
    // A line may break between words, but not at the hyphens of a flag.
    code.replaceChildren(...texts[kind].split(/(--\S+ \S+)/).map((part, at) => (at % 2 ? html("span", {}, part) : part)));
    say(copy, "Copy");
  }
  copy.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
      say(copy, "Copied");
    } catch {
      // Browsers give the clipboard only to https pages and localhost.
      getSelection()?.selectAllChildren(code);
      say(copy, "Selected");
    }
  });
  choose(chosen);
  return html("div", { class: "snippets" }, html("div", { class: "tabs" }, ...tabs, copy), html("pre", {}, code));
}
