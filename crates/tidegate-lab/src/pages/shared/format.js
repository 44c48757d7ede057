// Figures as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** An exact count. @param {number} value */
export const count = (value) => whole.format(value);

/** A measure, to three digits and at most two places. @param {number} value */
export const amount = (value) => short.format(Math.round(value * 100) / 100);

/** @param {number} value */
export const perSecond = (value) => `${amount(value)}/s`;

/** A name from the wire, such as `queue_full`, as words. @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/** A duration, in the largest unit that suits it. @param {number} ms */
export function time(ms) {
  if (ms === 0) return "0";
  if (ms < 999.5) return `${amount(ms)}\u00a0ms`;
  if (ms < 120_000) return `${amount(ms / 1000)}\u00a0s`;
  if (ms < 7_200_000) return `${amount(ms / 60_000)}\u00a0min`;
  return `${amount(ms / 3_600_000)}\u00a0h`;
}
