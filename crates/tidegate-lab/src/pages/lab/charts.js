// A large run as four charts. Setups share each chart's scale, so that they compare at a glance.

import { Chart, highest } from "../shared/chart.js";
import { html } from "../shared/dom.js";
import { amount, perSecond, time } from "../shared/format.js";

/**
 * @typedef {Record<"at_ms" | "in_flight" | "capacity" | "queued" | "throughput" | "possible", number>
 *   & Record<"limit" | "delay_ms", number | null>} Point
 * @typedef {Omit<import("../shared/chart.js").Series, "values"> & {field: keyof Point}} Line
 */

/** @type {{title: string, format: (value: number) => string, lines: Line[]}[]} */
const CHARTS = [
  {
    title: "At the dependency",
    format: amount,
    lines: [
      { field: "in_flight", label: "in flight", tone: "good", stroke: "solid" },
      { field: "capacity", label: "capacity", tone: "plain", stroke: "dashed" },
      { field: "limit", label: "limit", tone: "warn", stroke: "dotted" },
    ],
  },
  {
    title: "Useful throughput",
    format: perSecond,
    lines: [
      { field: "throughput", label: "answered in time", tone: "good", stroke: "solid" },
      { field: "possible", label: "capacity", tone: "plain", stroke: "dashed" },
    ],
  },
  {
    title: "Queue",
    format: amount,
    lines: [{ field: "queued", label: "waiting at the gate", tone: "held", stroke: "solid" }],
  },
  {
    title: "Delay",
    format: time,
    lines: [{ field: "delay_ms", label: "mean time to an answer", tone: "held", stroke: "solid" }],
  },
];

/** @param {Line[]} lines @param {Point[]} points */
const seriesOf = (lines, points) =>
  lines
    .map((line) => ({ ...line, values: points.map((point) => point[line.field]) }))
    .filter(({ field, values }) => field !== "limit" || values[0] !== null);

/** @param {import("./results.js").Outcome} setup @param {import("./results.js").Report} report */
export function drawCharts({ points }, report) {
  const charts = CHARTS.map(({ title, format, lines }) => {
    const chart = new Chart(title, format, time);
    chart.show({
      times: points.map((point) => point.at_ms),
      span: [0, report.span_ms],
      series: seriesOf(lines, points),
      top: highest(report.setups.flatMap((setup) => seriesOf(lines, setup.points))),
      steps: true,
    });
    return chart.element;
  });
  return html("div", { class: "charts" }, ...charts);
}
