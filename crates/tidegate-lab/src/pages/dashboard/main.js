// The dashboard: asks for /status twice a second, and keeps a card for each gate.

import { find, say } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { GateCard } from "./gate.js";

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {import("./history.js").Gate[]} gates
 * @property {import("./history.js").Gate[]} retiring
 * @property {number} [connections]
 * @property {{last_failed: boolean}} [reloads]
 */

const POLL_MS = 500;
/** A process that is frozen keeps its sockets open, so silence must count as a loss too. */
const SILENCE_MS = 3000;

const list = find("#gates", HTMLElement);
/** @type {Map<string, GateCard>} */
let cards = new Map();
/** @type {Date | null} */
let lastHeard = null;

/** @param {Status} status */
function show({ version, gates, retiring, connections, reloads }) {
  const at = performance.now();
  const shown = new Map();
  [...gates, ...retiring.map((gate) => ({ ...gate, retiring: true }))].forEach((gate, index) => {
    const id = gate.retiring ? `retiring ${index} ${gate.name}` : `open ${gate.name}`;
    const card = cards.get(id) ?? new GateCard(gate.name);
    if (list.children[index] !== card.element) list.insertBefore(card.element, list.children[index] ?? null);
    card.show(at, gate);
    shown.set(id, card);
  });
  while (list.children.length > shown.size) list.lastElementChild?.remove();
  cards = shown;

  find("#empty", HTMLElement).hidden = cards.size > 0;
  find("#reload", HTMLElement).hidden = !reloads?.last_failed;
  const open = connections === undefined ? "" : ` · ${count(connections)} open ${connections === 1 ? "connection" : "connections"}`;
  say(find("#version", HTMLElement), `Tidegate ${version}${open}`);
}

/** @param {boolean} live */
function showConnection(live) {
  const [pill, lost] = [find("#connection", HTMLElement), find("#lost", HTMLElement)];
  say(pill, live ? "● Live" : "✕ Connection lost");
  pill.className = `pill ${live ? "good" : "bad"}`;
  list.classList.toggle("stale", !live);
  lost.hidden = live;
  const since = lastHeard ? ` These figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  say(lost, live ? "" : `Tidegate does not answer.${since} Trying again.`);
}

/** @returns {Promise<Status | null>} */
async function ask() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(SILENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const status = await ask();
  setTimeout(poll, POLL_MS);
  if (status) {
    lastHeard = new Date();
    show(status);
  } else {
    for (const card of cards.values()) card.miss(performance.now());
  }
  showConnection(status !== null);
}

poll();
