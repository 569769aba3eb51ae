// A field over time, and an array as a curve.

/** @import { Pen } from "./canvas.js" */
import { colour, fill, penFor } from "./canvas.js";
import { showTip } from "./dom.js";
import { counted, grouped } from "./format.js";

/** Beginning, end, least and most above the base, count, and how many are not finite.
 * @typedef {[number, number, number | null, number | null, number, number]} Cell
 * @typedef {{base: string, cells: Cell[]}} Series */

/** @param {string} key `[EVENT, FIELD, ...]` in JSON */
export function plotName(key) {
  try {
    const [event, field, ...path] = /** @type {(string | number)[]} */ (JSON.parse(key));
    return [
      field + path.map((part) => (typeof part === "number" ? `[${part}]` : `.${part}`)).join(""),
      String(event),
    ];
  } catch {
    return [key, ""];
  }
}

/**
 * @param {Series} series
 * @param {number} value
 */
function valueText({ base }, value) {
  if (base === "0" && !Number.isSafeInteger(value)) return String(value);
  return (
    (Number.isSafeInteger(value) ? "" : "≈") + grouped(BigInt(base) + BigInt(Math.round(value)))
  );
}

/**
 * @param {Pen} pen
 * @param {Series} series
 * @param {(offset: number) => number} x
 * @param {{top: number, height: number}} band
 */
export function drawSeries(pen, series, x, { top, height }) {
  let [least, most] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  for (const [, , low, high] of series.cells)
    [least, most] = [Math.min(least, low ?? least), Math.max(most, high ?? most)];
  // Halves, since the difference of two floats can be infinite.
  const share = (/** @type {number} */ value) =>
    most > least ? (value / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
  const y = (/** @type {number} */ value) => top + height - 7 - (height - 14) * share(value);
  const [line, size] = [new Path2D(), series.cells.length < 150 ? 3 : 1];
  let isJoined = false;
  for (const [begin, end, low, high, , notFinite] of series.cells) {
    const [left, width] = [x(begin) - size / 2, Math.max(size, x(end) - x(begin))];
    if (notFinite) fill(pen, "waiting", left, top + 1, Math.max(2, width), 5);
    if (low !== null && high !== null) {
      line[isJoined ? "lineTo" : "moveTo"](x(begin), y(low / 2 + high / 2));
      fill(pen, "accent", left, y(high) - size / 2, width, y(low) - y(high) + size);
    }
    isJoined = low !== null;
  }
  pen.strokeStyle = colour("accent");
  pen.lineWidth = 1;
  pen.globalAlpha = 0.6;
  pen.stroke(line);
  const labels =
    least <= most
      ? [most, least].map((value) => valueText(series, value))
      : ["no finite value here"];
  labels.forEach((text, index) => {
    const middle = index ? top + height - 9 : top + 9;
    pen.globalAlpha = 0.85;
    fill(pen, "back", 2, middle - 7, pen.measureText(text).width + 6, 14);
    pen.globalAlpha = 1;
    pen.fillStyle = colour("dim");
    pen.fillText(text, 5, middle);
  });
}

/** The cell nearest to a position, with lines for a tooltip.
 * @param {Series} series
 * @param {(offset: number) => number} x
 * @param {number} position */
export function cellAt(series, x, position) {
  const distance = (/** @type {Cell} */ cell) => Math.abs(x(cell[0]) - position);
  if (!series.cells.length) return null;
  const [begin, , low, high, count, notFinite] = series.cells.reduce((a, b) =>
    distance(b) < distance(a) ? b : a,
  );
  const values = [...new Set([low, high])].flatMap((value) =>
    value === null ? [] : valueText(series, value),
  );
  const lines = [
    values.join(" to "),
    count > 1 && counted(count, "value"),
    notFinite && `${notFinite} not finite`,
  ];
  return { begin, lines: lines.flatMap((line) => line || []) };
}

/**
 * @param {(number | null)[]} values
 * @param {number} width
 */
export function curve(values, width) {
  const [canvas, step] = [document.createElement("canvas"), Math.ceil(values.length / width)];
  /** @type {Series} */
  const series = { base: "0", cells: [] };
  for (let first = 0; first < values.length; first += step) {
    const part = values.slice(first, first + step);
    const finite = part.filter((value) => value !== null);
    const [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [null, null];
    series.cells.push([
      first,
      first + part.length - 1,
      low,
      high,
      part.length,
      part.length - finite.length,
    ]);
  }
  const x = (/** @type {number} */ index) => 6 + ((width - 12) * index) / (values.length - 1);
  drawSeries(penFor(canvas, width, 90), series, x, { top: 0, height: 90 });
  canvas.ariaLabel = `Curve of ${counted(values.length, "value")}`;
  canvas.onpointermove = (event) => {
    const cell = cellAt(series, x, event.offsetX);
    showTip(event, cell ? [...cell.lines, `at index ${cell.begin}`] : []);
  };
  canvas.onpointerleave = showTip;
  return canvas;
}
