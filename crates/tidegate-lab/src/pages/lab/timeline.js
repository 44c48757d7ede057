// A small run as a lane for each call.

import { html } from "../shared/dom.js";
import { time, words } from "../shared/format.js";

/**
 * @typedef {object} Lane Times are in milliseconds.
 * @property {number} arrived
 * @property {number | null} started When it reached the dependency.
 * @property {number} ended When it ended for its caller.
 * @property {number} finished When the dependency was done with it.
 * @property {boolean} over_capacity
 * @property {string} outcome
 * @property {string | null} reason
 *
 * @typedef {{kind: keyof typeof KINDS, from: number, to: number}} Piece
 */

/** Each has a shape or pattern of its own, as well as a colour. */
const KINDS = {
  waiting: "waiting",
  running: "running",
  over: "over capacity",
  orphan: "running for nobody",
  cross: "rejected",
  ring: "abandoned",
};

/** @param {Lane} lane */
function piecesOf({ arrived, started, ended, finished, over_capacity, outcome }) {
  /** @type {Piece[]} */
  const pieces = [{ kind: "waiting", from: arrived, to: started ?? ended }];
  if (started !== null) {
    pieces.push({ kind: over_capacity ? "over" : "running", from: started, to: ended });
    pieces.push({ kind: "orphan", from: ended, to: finished });
  }
  const lasting = pieces.filter(({ from, to }) => to > from);
  if (outcome === "rejected") lasting.push({ kind: "cross", from: ended, to: ended });
  if (outcome === "abandoned") lasting.push({ kind: "ring", from: ended, to: ended });
  return lasting;
}

/** @param {Lane} lane @param {number} index @param {number} span */
function drawLane(lane, index, span) {
  const pieces = piecesOf(lane);
  const story = pieces.map(({ kind, from, to }) => `${KINDS[kind]} ${to > from ? `for ${time(to - from)}` : `at ${time(from)}`}`);
  const track = html("span", { class: "track", role: "img", title: story.join(", ") });
  for (const { kind, from, to } of pieces) {
    const { style } = track.appendChild(html("i", { class: kind }));
    style.left = `${(from / span) * 100}%`;
    if (to > from) style.width = `${((to - from) / span) * 100}%`;
  }
  const ending = lane.outcome === "answered" ? time(lane.ended - lane.arrived) : words(lane.reason ?? lane.outcome);
  return html("li", {}, html("span", {}, String(index + 1)), track, html("span", {}, ending));
}

/** @param {Lane[]} lanes @param {number} span */
export function drawTimeline(lanes, span) {
  const used = new Set(lanes.flatMap(piecesOf).map(({ kind }) => String(kind)));
  const key = Object.entries(KINDS)
    .filter(([kind]) => used.has(kind))
    .map(([kind, label]) => html("li", {}, html("i", { class: kind }), label));
  const ticks = [0, span / 2, span].map((at) => html("span", {}, time(at)));
  return html(
    "div",
    { class: "timeline" },
    html("h4", {}, "Each call"),
    html("ol", {}, ...lanes.map((lane, index) => drawLane(lane, index, span))),
    html("div", { class: "axis", "aria-hidden": "true" }, ...ticks),
    html("ul", { class: "key" }, ...key),
  );
}
