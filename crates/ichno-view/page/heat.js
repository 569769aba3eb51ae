// A heat map of durations over time. A click on a cell leads to its slowest case.

/** @import { Case } from "./api.js" */
import { colour, fill, penFor } from "./canvas.js";
import { make, showTip } from "./dom.js";
import { counted, duration, rough } from "./format.js";
import { extent } from "./state.js";

/** @typedef {{column: number, row: number, from_ns: string, count: number, slowest: Case}} Cell
 * @typedef {{begin_ns: string, width_ns: string, columns: number, cells: Cell[]}} Heat */

const HEIGHT = 124;
/** The room for the durations on the left, and for the times below. */
const LEFT = 62;
const BELOW = 16;

/**
 * @param {Heat} heat
 * @param {number} width
 * @param {(found: Case) => void} visit
 */
export function heatMap({ begin_ns, width_ns, columns, cells }, width, visit) {
  if (!cells.length)
    return make("p", "dim", "There are too many groups to keep a heat map of this one.");
  const canvas = make("canvas", "heat");
  const pen = penFor(canvas, width, HEIGHT + BELOW);
  const byRow = cells.toSorted((a, b) => a.row - b.row);
  const least = byRow[0];
  const most = byRow[byRow.length - 1];
  const across = (width - LEFT) / columns;
  const high = HEIGHT / (most.row - least.row + 1);
  const corner = (/** @type {Cell} */ { column, row }) => [
    LEFT + column * across,
    (most.row - row) * high,
  ];
  const fullest = Math.max(...cells.map((cell) => cell.count));

  fill(pen, "panel", LEFT, 0, width - LEFT, HEIGHT);
  for (const cell of cells) {
    const [x, y] = corner(cell);
    // A single case must be seen beside thousands.
    pen.globalAlpha = 0.35 + (0.65 * Math.log(cell.count)) / Math.log(fullest + 1);
    fill(pen, "accent", Math.floor(x), Math.floor(y), Math.ceil(across), Math.ceil(high));
  }
  pen.globalAlpha = 1;
  pen.fillStyle = colour("dim");
  const start = BigInt(begin_ns) - extent()[0];
  pen.fillText(rough(start), LEFT, HEIGHT + 9);
  pen.textAlign = "right";
  pen.fillText(rough(start + BigInt(columns) * BigInt(width_ns)), width, HEIGHT + 9);
  const labelled = [
    most,
    byRow.find((cell) => 2 * cell.row >= least.row + most.row) ?? most,
    least,
  ];
  let last = -20;
  for (const cell of labelled) {
    const y = Math.min(HEIGHT - 6, Math.max(7, corner(cell)[1] + high / 2));
    if (y - last < 14) continue;
    pen.fillText(rough(BigInt(cell.from_ns)), LEFT - 4, y);
    last = y;
  }

  const nearest = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
    const distance = (/** @type {Cell} */ cell) => {
      const [x, y] = corner(cell);
      return Math.hypot(
        Math.max(0, x - offsetX, offsetX - x - across),
        Math.max(0, y - offsetY, offsetY - y - high),
      );
    };
    const best = cells.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(best) < 6 ? best : null;
  };
  canvas.onpointermove = (event) => {
    const cell = nearest(event);
    canvas.style.cursor = cell ? "pointer" : "";
    const slowest =
      cell &&
      `the slowest took ${duration(BigInt(cell.slowest.duration_ns))}, at ${cell.slowest.time}`;
    showTip(event, cell && slowest ? [counted(cell.count, "interval"), slowest] : []);
  };
  canvas.onpointerleave = showTip;
  canvas.onclick = (event) => {
    const cell = nearest(event);
    if (cell) visit(cell.slowest);
  };
  return Object.assign(canvas, { ariaLabel: "Heat map of durations over time" });
}
