// A small chart of values over time. The pointer or the arrow keys read it point by point.

import { html, svg } from "./dom.js";

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {(number | null)[]} values One for each time. Null leaves a gap.
 * @property {string} tone A class that sets its colour.
 * @property {"solid" | "dashed" | "dotted"} stroke A solid line is also filled.
 *
 * @typedef {object} Plot
 * @property {number[]} times
 * @property {[number, number]} span The times at the left and right edges.
 * @property {Series[]} series
 * @property {number} [top] The least that the scale reaches, so that charts can share one.
 * @property {boolean} [steps] Whether a value holds until the next, rather than leading to it.
 */

const MARGIN = { left: 44, right: 2, top: 6, bottom: 18 };

/** @param {Series[]} series */
export const highest = (series) => Math.max(0, ...series.flatMap((one) => one.values.map(Number)));

/** The first number from `value` up whose half is round too. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  const steps = unit < 10 ? [1, 2, 4, 6, 8] : [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8];
  return unit * (steps.find((step) => step * unit >= value * 0.999) ?? 10);
}

export class Chart {
  /** @type {Plot} */
  #plot = { times: [], span: [0, 1], series: [] };
  /** The index of the point that is being read. @type {number | null} */
  #cursor = null;
  #canvas = svg("svg", { "aria-hidden": "true" });
  #legend = html("div", { class: "legend" });
  #area = html("div", { class: "plot", tabindex: 0, role: "slider", "aria-valuemin": 0 }, this.#canvas);
  #formatValue;
  #formatTime;

  /**
   * @param {string} title
   * @param {(value: number) => string} formatValue
   * @param {(time: number) => string} formatTime
   */
  constructor(title, formatValue, formatTime) {
    this.#formatValue = formatValue;
    this.#formatTime = formatTime;
    this.caption = html("figcaption", {}, title);
    this.element = html("figure", { class: "chart" }, this.caption, this.#legend, this.#area);

    const area = this.#area;
    area.setAttribute("aria-label", `${title} over time`);
    area.addEventListener("pointermove", (event) => this.#point(event));
    area.addEventListener("pointerleave", () => this.#read(null));
    area.addEventListener("blur", () => this.#read(null));
    area.addEventListener("keydown", (event) => this.#step(event));
    new ResizeObserver(() => this.#draw()).observe(area);
  }

  /** @param {Plot} plot */
  show(plot) {
    this.#plot = plot;
    this.#read(this.#cursor);
  }

  /** @param {number | null} index */
  #read(index) {
    const last = this.#plot.times.length - 1;
    this.#cursor = index === null || last < 0 ? null : Math.max(0, Math.min(last, index));
    this.#describe(this.#cursor ?? last);
    this.#draw();
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const x = event.clientX - this.#area.getBoundingClientRect().left;
    const distances = this.#plot.times.map((time) => Math.abs(this.#x(time) - x));
    this.#read(distances.indexOf(Math.min(...distances)));
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const last = this.#plot.times.length - 1;
    const at = this.#cursor ?? last;
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, PageDown: at - 10, PageUp: at + 10, Home: 0, End: last };
    const move = Object.entries(moves).find(([key]) => key === event.key);
    if (!move) return;
    event.preventDefault();
    this.#read(move[1]);
  }

  /** Puts one point into the legend and into words. @param {number} index */
  #describe(index) {
    const { times, series } = this.#plot;
    const values = series.map(({ values }) => values[index] ?? null);
    const texts = values.map((value) => (value === null ? "–" : this.#formatValue(value)));
    this.#legend.replaceChildren(
      ...series.map(({ label, tone, stroke }, at) =>
        html(
          "span",
          {},
          html("i", { class: `${tone} ${stroke}` }),
          this.#cursor === null ? label : html("b", {}, texts[at]),
        ),
      ),
      this.#cursor === null ? "" : `at ${this.#formatTime(times[index])}`,
    );
    const spoken = series.map(({ label }, at) => `${label} ${texts[at]}`).join(", ");
    this.#area.setAttribute("aria-valuemax", String(Math.max(0, times.length - 1)));
    this.#area.setAttribute("aria-valuenow", String(Math.max(0, index)));
    this.#area.setAttribute("aria-valuetext", `${this.#formatTime(times[index] ?? 0)}: ${spoken}`);
  }

  /** @param {number} time */
  #x(time) {
    const [from, to] = this.#plot.span;
    const width = this.#area.clientWidth - MARGIN.left - MARGIN.right;
    return MARGIN.left + Math.max(0, Math.min(1, (time - from) / (to - from))) * width;
  }

  #draw() {
    if (this.#area.clientWidth === 0) return;
    const { times, span, series } = this.#plot;
    const top = roundUp(Math.max(this.#plot.top ?? 0, highest(series)) || 2);
    const floor = this.#area.clientHeight - MARGIN.bottom;
    /** @param {number} value */
    const y = (value) => floor - (value / top) * (floor - MARGIN.top);
    const [left, right] = span.map((time) => this.#x(time));
    const middle = (span[0] + span[1]) / 2;

    const parts = [0, top / 2, top].flatMap((value) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 3.5, "text-anchor": "end" }, value ? this.#formatValue(value) : "0"),
    ]);
    for (const [anchor, time] of Object.entries({ start: span[0], middle, end: span[1] })) {
      parts.push(svg("text", { x: this.#x(time), y: floor + 14, "text-anchor": anchor }, this.#formatTime(time)));
    }
    for (const { values, tone, stroke } of series) {
      const runs = this.#runs(values, y);
      if (stroke === "solid") {
        const areas = runs.map((run) => `M${run[0][0]},${floor}L${run.join("L")}V${floor}Z`);
        parts.push(svg("path", { class: `area ${tone}`, d: areas.join("") }));
      }
      const lines = runs.map((run) => `M${run.join("L")}h0`);
      parts.push(svg("path", { class: `${stroke} ${tone}`, d: lines.join("") }));
    }
    if (this.#cursor !== null) {
      const x = this.#x(times[this.#cursor]);
      parts.push(svg("line", { class: "cursor", x1: x, x2: x, y1: MARGIN.top, y2: floor }));
    }
    this.#canvas.replaceChildren(...parts);
  }

  /**
   * The points of each unbroken stretch of a series.
   * @param {(number | null)[]} values
   * @param {(value: number) => number} y
   */
  #runs(values, y) {
    const { times, span, steps } = this.#plot;
    /** @type {number[][][]} */
    const runs = [];
    values.forEach((value, index) => {
      if (value === null) return;
      if ((values[index - 1] ?? null) === null) runs.push([]);
      const ends = steps ? [times[index], times[index + 1] ?? span[1]] : [times[index]];
      runs[runs.length - 1].push(...ends.map((time) => [this.#x(time), y(value)]));
    });
    return runs;
  }
}
