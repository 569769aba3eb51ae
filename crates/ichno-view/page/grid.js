// Tables that sort, and whose rows can be copied or saved as CSV.

import { button, isSelectingText, make } from "./dom.js";
import { compareNames, duration, grouped, rough } from "./format.js";

/** A cell is text, a count, or nanoseconds, which are shown to four digits and saved whole.
 * @typedef {string | number | bigint | null} Cell
 * @typedef {{cells: Cell[], act?: () => void, isCurrent?: boolean, isNear?: (column: number) => boolean}} Line */

/** By a table's name, so that it outlasts new contents.
 * @type {Map<string, {column: number, isFalling: boolean}>} */
const orders = new Map();

/** @param {string | null | undefined} text of nanoseconds */
export const ns = (text) => (typeof text === "string" ? BigInt(text) : null);

/** A spreadsheet would take text that begins with one of these signs for a formula.
 * @param {Cell} cell */
function quoted(cell) {
  if (typeof cell !== "string") return String(cell ?? "");
  const text = /^\s*[-+=@]|^[\t\r]/.test(cell) ? `'${cell}` : cell;
  return /[",\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The buttons that copy a table and save it. `rows` begin with the columns' names.
 * @param {string} name
 * @param {() => Promise<Cell[][] | null>} rows which are `null` where there are too many */
export function exporters(name, rows) {
  const joined = async (/** @type {string} */ separator) =>
    (await rows())?.map((cells) => `${cells.map(quoted).join(separator)}\r\n`).join("");
  const save = async () => {
    const text = await joined(",");
    if (!text) return;
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    Object.assign(make("a"), { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  const copy = async () => {
    const text = await joined("\t");
    if (text) await navigator.clipboard.writeText(text);
  };
  return make(
    "span",
    "exporters",
    button("small", copy, "Copy"),
    button("small", save, "Save as CSV"),
  );
}

/**
 * @param {Cell} cell
 * @param {boolean} isNear
 */
function shown(cell, isNear) {
  if (typeof cell === "string") return make("td", "", cell);
  if (typeof cell !== "bigint") return make("td", "number", cell === null ? "–" : grouped(cell));
  const made = make("td", "number", isNear ? `~${rough(cell).replace("≈", "")}` : rough(cell));
  return Object.assign(made, { title: duration(cell) + (isNear ? ", within 0.1%" : "") });
}

/** @type {(a: Cell, b: Cell) => number} */
function compare(a, b) {
  if (typeof a === "string" || typeof b === "string") return compareNames(String(a), String(b));
  return Number((a ?? -1) > (b ?? -1)) - Number((a ?? -1) < (b ?? -1));
}

/**
 * @param {string} name
 * @param {string} title
 * @param {string[]} columns
 * @param {Line[]} lines
 */
export function grid(name, title, columns, lines) {
  const body = make("tbody");
  const rows = new Map(
    lines.map((line) => {
      const row = make(
        "tr",
        "",
        ...line.cells.map((cell, column) => shown(cell, line.isNear?.(column) ?? false)),
      );
      row.ariaCurrent = String(Boolean(line.isCurrent));
      row.tabIndex = 0;
      row.onclick = () => {
        if (isSelectingText(row)) return;
        for (const other of body.children) other.ariaCurrent = String(other === row);
        line.act?.();
      };
      row.onkeydown = ({ key }) => void (key === "Enter" && row.click());
      return [line, row];
    }),
  );
  const sorted = () => {
    const { column, isFalling } = orders.get(name) ?? {};
    if (column === undefined || column >= columns.length) return lines;
    return lines.toSorted(
      (a, b) => (isFalling ? -1 : 1) * compare(a.cells[column], b.cells[column]),
    );
  };
  const heads = columns.map((text, column) => {
    const isNumber = lines.some(({ cells }) => typeof cells[column] !== "string");
    const sort = () => {
      const order = orders.get(name);
      orders.set(name, {
        column,
        isFalling: order?.column === column ? !order.isFalling : isNumber,
      });
      arrange();
    };
    return make("th", isNumber ? "number" : "", button("plain", sort, text));
  });
  const arrange = () => {
    const order = orders.get(name);
    const direction = order?.isFalling ? "descending" : "ascending";
    for (const [column, head] of heads.entries())
      head.ariaSort = order?.column === column ? direction : null;
    body.replaceChildren(...sorted().flatMap((line) => rows.get(line) ?? []));
  };
  arrange();
  const isTime = (/** @type {number} */ column) =>
    lines.some(({ cells }) => typeof cells[column] === "bigint");
  const names = columns.map((text, column) => (isTime(column) ? `${text} (ns)` : text));
  const tools = exporters(name, async () => [names, ...sorted().map(({ cells }) => cells)]);
  const table = make("table", "", make("thead", "", make("tr", "", ...heads)), body);
  const made = make(
    "section",
    "grid",
    make("div", "heading", make("h2", "gap", title), tools),
    table,
  );
  return Object.assign(made, { ariaLabel: title });
}
