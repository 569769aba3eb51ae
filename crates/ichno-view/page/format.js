// Numbers as text. Times are BigInts, and a rounded figure says so with ≈.

/** @import { Missing, Outline, Pair, Thread } from "./api.js" */

/** @type {[bigint, string][]} */
const UNITS = [
  [1_000_000_000n, "s"],
  [1_000_000n, "ms"],
  [1000n, "µs"],
  [1n, "ns"],
];

const numbers = new Intl.NumberFormat("en");
/** Compares names so that `t9` comes before `t10`. */
export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

/** @param {bigint | number | string} count */
export function grouped(count) {
  return numbers.format(BigInt(count));
}

/**
 * @param {bigint | number | string} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${grouped(count)} ${noun}${BigInt(count) === 1n ? "" : "s"}`;
}

/** With every digit, in groups of three.
 * @param {bigint} ns
 * @returns {string} */
export function duration(ns) {
  if (ns < 0n) return `−${duration(-ns)}`;
  const [size, unit] = UNITS.find(([size]) => ns >= size) ?? UNITS[3];
  const digits = (size + (ns % size))
    .toString()
    .slice(1)
    .replace(/(000)+$/, "");
  return `${grouped(ns / size)}${digits && "."}${digits.replace(/(\d{3})(?=\d)/g, "$1\u202F")} ${unit}`;
}

/** To four digits.
 * @param {bigint} ns */
export function rough(ns) {
  const sign = ns < 0n ? -1n : 1n;
  const step = 10n ** BigInt(Math.max(0, (sign * ns).toString().length - 4));
  const text = duration(((ns + (sign * step) / 2n) / step) * step);
  return (ns % step ? "≈" : "") + text.replace(/(\.\d*?[1-9])0+ /, "$1 ");
}

/** @param {Missing} missing */
export function missingText({ events, packets, damage, unprobed, is_bound }) {
  const lost = [counted(events, "event"), counted(packets, "packet")].filter(
    (text) => text[0] !== "0",
  );
  const parts = lost.length ? [`${is_bound ? "up to " : ""}${lost.join(" and ")} lost`] : [];
  if (unprobed) parts.push(counted(unprobed, "unprobed window"));
  return (damage ? [...parts, counted(damage, "damaged place")] : parts).join(", ");
}

/** The name that it had at that time, or else its last.
 * @param {Thread} thread
 * @param {bigint | null} time */
export function threadName({ name, names }, time) {
  if (!names || time === null) return name || "thread";
  return (names.findLast(([since]) => BigInt(since) <= time) ?? names[0])[1] || "thread";
}

/**
 * @param {Thread | undefined} thread
 * @param {bigint | null} time
 */
export function threadText(thread, time = null) {
  return thread ? `${threadName(thread, time)} ${thread.tid ?? ""}`.trim() : "";
}

/** With its host, where there are several.
 * @param {Outline} outline
 * @param {number} number
 * @param {bigint | null} time */
export function whoText({ threads, runs }, number, time = null) {
  const thread = threads[number];
  return threadText(thread, time) + (thread && runs.length > 1 ? ` on ${runs[thread.host]}` : "");
}

/** @param {Pair | undefined} pair */
export function pairText(pair) {
  return pair ? pair.name || `${pair.from} → ${pair.to}` : "";
}

/**
 * @param {bigint | number} part
 * @param {bigint | number} whole
 */
export function percent(part, whole) {
  return `${(whole ? (100 * Number(part)) / Number(whole) : 0).toFixed(1)}%`;
}
