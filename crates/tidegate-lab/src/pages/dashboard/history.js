// The last minute of one gate's figures, and the rates that follow from them.

/**
 * @typedef {object} Gate One gate's part of /status.
 * @property {string} name
 * @property {"process" | "host" | "deployment"} scope
 * @property {string | null} within
 * @property {string} policy
 * @property {boolean} adaptive
 * @property {string | null} rate
 * @property {number | null} max_wait_ms
 * @property {number} limit
 * @property {number} in_flight
 * @property {number} peak
 * @property {number | null} queue
 * @property {number} queued
 * @property {number} admitted
 * @property {number} rejected
 * @property {number} left
 * @property {number} abandoned
 * @property {Record<string, number>} rejected_by_reason
 * @property {number | null} paused_ms
 * @property {boolean} newest_first
 * @property {boolean} closed
 * @property {{p99_ms: number}} queue_delay
 * @property {number} queue_delay_total_ms
 * @property {{label: string | null, age_ms: number, weight: number}[]} holders
 * @property {{state: string, replicas: number, leased: number}} [store]
 * @property {boolean} [retiring] Set by the page, for a gate that a reload has removed.
 *
 * @typedef {object} Moment
 * @property {number} at
 * @property {Gate | null} gate Null where the connection was lost.
 * @property {number | null} admitted Per second, as is `rejected`.
 * @property {number | null} rejected
 * @property {number | null} delay The mean wait of the calls just admitted.
 */

export const SPAN_MS = 60_000;
/** Rates are taken over this long, which steadies them at a few calls a second. */
const RATE_MS = 2_200;

export class History {
  /** @type {Moment[]} */
  moments = [];

  /** @param {number} at @param {Gate | null} gate @returns {Moment} */
  add(at, gate) {
    const last = this.moments.findLast((moment) => moment.gate)?.gate;
    // Counts that fall belong to a new process.
    const restarted = gate && last && (gate.admitted < last.admitted || gate.rejected < last.rejected);
    this.moments = restarted ? [] : this.moments.filter((moment) => moment.at >= at - SPAN_MS);

    /** @type {Moment} */
    const moment = { at, gate, admitted: null, rejected: null, delay: null };
    const base = this.moments.find((earlier) => earlier.gate && earlier.at >= at - RATE_MS) ?? this.moments.at(-1);
    if (gate && base?.gate) {
      const admitted = gate.admitted - base.gate.admitted;
      const seconds = (at - base.at) / 1000;
      moment.admitted = admitted / seconds;
      moment.rejected = (gate.rejected - base.gate.rejected) / seconds;
      moment.delay = admitted ? (gate.queue_delay_total_ms - base.gate.queue_delay_total_ms) / admitted : null;
    }
    this.moments.push(moment);
    return moment;
  }
}
