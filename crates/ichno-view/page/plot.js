// A field over time, and an array as a curve.

/** @import { Pen } from "./canvas.js" */
import { colour, fill, penFor } from "./canvas.js";
import { showTip } from "./dom.js";
import { counted, grouped } from "./format.js";
import { state, update } from "./state.js";

/** Beginning, end, least and most above a base, count, how many are not finite, and the texts of the
 * least and the most.
 * @typedef {[number, number, number | null, number | null, number, number, string[] | null]} Cell
 * @typedef {{extremes: string[] | null, cells: Cell[]}} Series */

const PLOTS = 8;
/** The height of the strip above a plot, which has the ticks of values that are not finite. */
const TICKS = 7;

/** @param {string} key as for {@link plotName} */
export function addPlot(key) {
  update({
    plots: [key, ...state.plots.filter((other) => other !== key)].slice(0, PLOTS),
    scroll: 0,
  });
}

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

/** @param {string} text of a number, with every digit */
const valueText = (text) => (/^-?\d+$/.test(text) ? grouped(text) : text);

/**
 * @param {Pen} pen
 * @param {Series} series
 * @param {(offset: number) => number} x
 * @param {{top: number, height: number}} band
 */
export function drawSeries(pen, series, x, { top, height }) {
  let least = Number.POSITIVE_INFINITY;
  let most = Number.NEGATIVE_INFINITY;
  for (const [, , low, high] of series.cells) {
    least = Math.min(least, low ?? least);
    most = Math.max(most, high ?? most);
  }
  // Halves, since the difference of two floats can be infinite.
  const share = (/** @type {number} */ value) =>
    most > least ? (value / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
  const y = (/** @type {number} */ value) =>
    top + height - 7 - (height - 14 - TICKS) * share(value);
  const line = new Path2D();
  const size = series.cells.length < 150 ? 3 : 1;
  let isJoined = false;
  for (const [begin, end, low, high, , notFinite] of series.cells) {
    const left = x(begin) - size / 2;
    const width = Math.max(size, x(end) - x(begin));
    if (notFinite) fill(pen, "waiting", left, top + 1, Math.max(3, width), TICKS - 1);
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
  const labels = series.extremes?.map(valueText).reverse() ?? ["no finite value here"];
  labels.forEach((text, index) => {
    const middle = index ? top + height - 9 : top + TICKS + 8;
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
  const [begin, , , , count, notFinite, texts] = series.cells.reduce((a, b) =>
    distance(b) < distance(a) ? b : a,
  );
  const values = [...new Set(texts)].map(valueText);
  const lines = [
    values.join(" to "),
    count > 1 && counted(count, "value"),
    notFinite && `${notFinite} not finite`,
  ];
  return { begin, lines: lines.flatMap((line) => line || []) };
}

/**
 * @param {Series} series by index
 * @param {number} length
 * @param {number} width
 */
export function curve(series, length, width) {
  const canvas = document.createElement("canvas");
  const x = (/** @type {number} */ index) => 6 + ((width - 12) * index) / (length - 1);
  drawSeries(penFor(canvas, width, 90), series, x, { top: 0, height: 90 });
  canvas.ariaLabel = `Curve of ${counted(length, "value")}`;
  canvas.onpointermove = (event) => {
    const cell = cellAt(series, x, event.offsetX);
    showTip(event, cell ? [...cell.lines, `at index ${cell.begin}`] : []);
  };
  canvas.onpointerleave = showTip;
  return canvas;
}
