// All the event table's rows of a range at once, which sorting and saving need.

/** @import { Head, Pending } from "./api.js" */
/** @import { Range } from "./state.js" */
import { ask, Refusal } from "./api.js";
import { compareNames, grouped, whoText } from "./format.js";
import { extent, state } from "./state.js";

/** The most rows that the page holds, and how many one question asks for. */
const HELD = 100_000;
const PAGE = 10_000;

/** @typedef {Head & {fields: string}} Row
 * @typedef {{total: number, first: number, rows: Row[]}} Page */

/** @param {Head} row */
export const who = ({ thread, at }) =>
  state.outline ? whoText(state.outline, thread, BigInt(at)) : "";

/** Asks until the filter has gone through the trace.
 * @template {object} T
 * @param {string} route
 * @param {Record<string, string | number | bigint>} question
 * @returns {Promise<T>} */
async function answered(route, question) {
  for (;;) {
    /** @type {T | Pending} */
    const answer = await ask(route, question);
    if (!("pending" in answer)) return answer;
  }
}

/** The events that the filter leaves, in time order.
 * @param {Range} range */
export async function rowsIn([begin, end]) {
  const filter = { event: state.event, where: state.where };
  const rowAt = async (/** @type {bigint} */ time) =>
    /** @type {{row: number}} */ (await answered("locate", { ...filter, begin: time })).row;
  const start = await rowAt(begin);
  const stop =
    end < extent()[1]
      ? await rowAt(end + 1n)
      : /** @type {Page} */ (await answered("events", filter)).total;
  if (stop - start > HELD) {
    throw new Refusal(
      `That is ${grouped(stop - start)} rows, and the page sorts or saves ${grouped(HELD)} at most; filter them, select a range, or use \`ichno export --to csv\``,
    );
  }
  /** @type {Row[][]} */
  const parts = [];
  for (let first = start; first < stop; first += PAGE) {
    /** @type {Page} */
    const part = await answered("events", {
      ...filter,
      first,
      count: Math.min(PAGE, stop - first),
    });
    parts.push(part.rows);
  }
  return parts.flat();
}

/** Numbers within two texts are compared by their values, with their signs and fractions.
 * @param {string} text */
const pieces = (text) => text.split(/(?<== )(0x[\dA-F]+|-?\d+(?:\.\d+)?(?:e-?\d+)?)/);

/** @param {string} text */
const numberOf = (text) => (/^(0x.*|-?\d+)$/.test(text) ? BigInt(text) : Number(text));

/** @type {(a: string[], b: string[]) => number} */
function comparePieces(a, b) {
  for (let at = 0; at < Math.min(a.length, b.length); at++) {
    if (a[at] === b[at]) continue;
    if (at % 2 === 0) return compareNames(a[at], b[at]);
    return numberOf(a[at]) < numberOf(b[at]) ? -1 : 1;
  }
  return a.length - b.length;
}

/** @type {Record<string, ((row: Row) => string) | undefined>} */
const COLUMNS = { thread: who, name: (row) => row.name, fields: (row) => row.fields };

let sorted = { key: "", rows: /** @type {Row[]} */ ([]) };

/** The events of the selected range, or else of the whole trace, in the order of `state.order`. */
export async function sortedRows() {
  const { order, event, where, range, outline } = state;
  const key = JSON.stringify([order, event, where, range?.join(), outline?.events]);
  if (key === sorted.key) return sorted.rows;
  const sign = order.startsWith("-") ? -1 : 1;
  const column = order.replace("-", "");
  const textOf = Object.hasOwn(COLUMNS, column) ? COLUMNS[column] : undefined;
  const rows = await rowsIn(range ?? extent());
  const keyed = rows.map((row) => ({ row, pieces: pieces(textOf?.(row) ?? "") }));
  keyed.sort((a, b) => sign * (textOf ? comparePieces(a.pieces, b.pieces) : a.row.id - b.row.id));
  sorted = { key, rows: keyed.map(({ row }) => row) };
  return sorted.rows;
}
