// One gate's card. It is built once and updated in place, so that focus and selection survive.

import { Chart } from "../shared/chart.js";
import { html, say } from "../shared/dom.js";
import { amount, count, perSecond, time, words } from "../shared/format.js";
import { History, SPAN_MS } from "./history.js";

/**
 * @typedef {import("./history.js").Gate} Gate
 * @typedef {import("./history.js").Moment} Moment
 * @typedef {Omit<import("../shared/chart.js").Series, "values">
 *   & {value: (moment: Moment) => number | null | undefined}} Line
 *
 * @typedef {object} Tile
 * @property {string} title
 * @property {(value: number) => string} format
 * @property {(gate: Gate, now: Moment) => [string, string]} figure The large figure, and the words beside it.
 * @property {Line[]} lines
 */

const MOST_HOLDERS = 5;

/** @type {Tile[]} */
const TILES = [
  {
    title: "In flight",
    format: amount,
    figure: (gate) => [count(gate.in_flight), `of ${count(gate.limit)}`],
    lines: [
      { label: "in flight", tone: "good", stroke: "solid", value: ({ gate }) => gate?.in_flight },
      { label: "limit", tone: "plain", stroke: "dashed", value: ({ gate }) => gate?.limit },
    ],
  },
  {
    title: "Queue",
    format: amount,
    figure: ({ queued, queue, policy }) => [count(queued), queue === null || policy === "shed" ? "" : `of ${count(queue)}`],
    lines: [{ label: "waiting", tone: "held", stroke: "solid", value: ({ gate }) => gate?.queued }],
  },
  {
    title: "Queue delay",
    format: time,
    figure: (gate, { delay }) => [delay === null ? "–" : time(delay), `p99 ${time(gate.queue_delay.p99_ms)} overall`],
    lines: [{ label: "mean wait of calls admitted", tone: "held", stroke: "solid", value: ({ delay }) => delay }],
  },
  {
    title: "Admitted",
    format: perSecond,
    figure: (_, { admitted, rejected }) =>
      admitted === null ? ["–", ""] : [perSecond(admitted), `${perSecond(rejected ?? 0)} rejected`],
    lines: [
      { label: "admitted", tone: "good", stroke: "solid", value: ({ admitted }) => admitted },
      { label: "rejected", tone: "warn", stroke: "dotted", value: ({ rejected }) => rejected },
    ],
  },
];

/** The one thing to know first, with its tone. @param {Gate} gate @param {Moment} now */
function stateOf(gate, now) {
  if (gate.retiring) return ["Removed, finishing its calls", "plain"];
  if (gate.closed) return ["Closed", "bad"];
  if (gate.paused_ms !== null) return [`Paused for ${time(Math.ceil(gate.paused_ms / 100) * 100)}`, "bad"];
  if (gate.store && gate.store.state !== "connected") return [`Store ${gate.store.state}`, "bad"];
  if (now.rejected) return ["Rejecting", "warn"];
  if (gate.queued > 0) return ["Queueing", "held"];
  if (gate.in_flight >= gate.limit) return ["Full", "held"];
  return gate.in_flight > 0 || now.admitted ? ["Open", "good"] : ["Idle", "plain"];
}

/** @param {Gate} gate */
function factsOf(gate) {
  const facts = [
    gate.scope === "process" ? "Limit for this process" : `Limit shared by the ${gate.scope}`,
    gate.store && `replicas: ${count(gate.store.replicas)}, leased here: ${count(gate.store.leased)}`,
    gate.adaptive && "adaptive",
    gate.within !== null && `within ${gate.within}`,
    gate.max_wait_ms === null ? `policy ${gate.policy}` : `waits up to ${time(gate.max_wait_ms)}`,
    gate.rate !== null && `rate ${gate.rate}`,
    gate.newest_first && "serving the newest first",
  ];
  return facts.filter(Boolean).join(" · ");
}

/** A table of names and figures, with a bar for each figure. */
class Ranking {
  #body = html("tbody");
  #none;

  /** @param {string} title @param {string} none What it says when it has no rows. */
  constructor(title, none) {
    this.#none = html("p", { class: "muted" }, none);
    this.element = html("section", {}, html("h3", {}, title), html("table", { "aria-label": title }, this.#body), this.#none);
  }

  /** @param {{name: string, value: number, text: string, tone: string}[]} rows */
  show(rows) {
    const most = Math.max(1, ...rows.map(({ value }) => value));
    const body = this.#body;
    while (body.rows.length > rows.length) body.deleteRow(-1);
    rows.forEach(({ name, value, text, tone }, index) => {
      const row =
        body.rows[index] ??
        body.appendChild(html("tr", {}, html("th", { scope: "row" }), html("td", { class: "meter" }), html("td")));
      row.className = tone;
      row.style.setProperty("--share", `${(value / most) * 100}%`);
      row.cells[0].title = name;
      say(row.cells[0], name);
      say(row.cells[2], text);
    });
    this.#none.hidden = rows.length > 0;
  }
}

export class GateCard {
  #history = new History();
  #state = html("p");
  #facts = html("p", { class: "muted facts" });
  #totals = new Ranking("Calls since the start", "");
  #reasons = new Ranking("Rejections by reason", "None so far.");
  #holders = new Ranking("Longest-running calls", "Nothing is running.");
  #tiles = TILES.map((tile) => {
    const chart = new Chart(tile.title, tile.format, (ms) => (ms > -500 ? "now" : `−${Math.round(-ms / 1000)}\u00a0s`));
    const [figure, note] = [html("strong"), html("span", { class: "muted" })];
    chart.caption.append(html("span", { class: "figure" }, figure, " ", note));
    return { ...tile, chart, elements: [figure, note] };
  });

  /** @param {string} name */
  constructor(name) {
    this.element = html(
      "article",
      { class: "card gate" },
      html("header", {}, html("h2", {}, name), this.#state, this.#facts),
      html("div", { class: "tiles" }, ...this.#tiles.map(({ chart }) => chart.element)),
      html("div", { class: "rankings" }, this.#totals.element, this.#reasons.element, this.#holders.element),
    );
  }

  /** Leaves the last figures up, and a gap in the charts to come. @param {number} at */
  miss(at) {
    this.#history.add(at, null);
  }

  /** @param {number} at @param {Gate} gate */
  show(at, gate) {
    const now = this.#history.add(at, gate);
    const [state, tone] = stateOf(gate, now);
    say(this.#state, state);
    this.#state.className = `pill ${tone}`;
    say(this.#facts, factsOf(gate));

    const { moments } = this.#history;
    const times = moments.map((moment) => moment.at - at);
    for (const { figure, elements, chart, lines } of this.#tiles) {
      figure(gate, now).forEach((text, index) => say(elements[index], text));
      const series = lines.map((line) => ({ ...line, values: moments.map((moment) => line.value(moment) ?? null) }));
      chart.show({ times, span: [-SPAN_MS, 0], series, top: 2 });
    }
    this.#rank(gate);
  }

  /** @param {Gate} gate */
  #rank(gate) {
    /** @param {string} name @param {number} value @param {string} tone */
    const counted = (name, value, tone) => ({ name, value, text: count(value), tone });
    this.#totals.show([
      counted("admitted", gate.admitted, "good"),
      counted("rejected", gate.rejected, "warn"),
      counted("left while waiting", gate.left, "held"),
      counted("left while running", gate.abandoned, "held"),
    ]);
    const reasons = Object.entries(gate.rejected_by_reason).sort((a, b) => b[1] - a[1]);
    this.#reasons.show(reasons.map(([reason, calls]) => counted(words(reason), calls, "warn")));
    this.#holders.show(
      gate.holders.slice(0, MOST_HOLDERS).map(({ label, age_ms, weight }) => ({
        name: (label ?? "unlabelled") + (weight > 1 ? ` (weight ${weight})` : ""),
        value: age_ms,
        text: time(age_ms),
        tone: "plain",
      })),
    );
  }
}
