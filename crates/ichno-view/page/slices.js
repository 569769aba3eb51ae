// Draws a row's marks or slices, and says what one of them is.

/** @import { Outline } from "./api.js" */
/** @import { Pen, Scale } from "./canvas.js" */
/** @import { Row, Track } from "./layout.js" */
import { colour, density, fill, markColour, sliceColour, write } from "./canvas.js";
import { counted, duration, threadText } from "./format.js";
import { MARKS, PAIRS, STATE } from "./layout.js";
import { extent, state } from "./state.js";

const [UNFINISHED, MIXED, SET_ASIDE, DISPLACED] = [1, 2, 4, 8];
const STATES = ["running", "syscall", "waiting", "blocked", "waiting"];
const STATE_NAMES = ["Running", "In a system call", "Waiting for a CPU", "Blocked", "Pre-empted"];

/** Five numbers for each run: beginning and end from `origin`, label, count and flags.
 * @typedef {{outline: Outline, track: Track, row: Row, runs: number[], origin: bigint}} Strip */

/**
 * @param {Strip} strip
 * @param {number} label
 */
function nameOf({ outline, track, row }, label) {
  if (row.kind === STATE) return STATE_NAMES[label];
  if (row.kind === MARKS || row.kind === PAIRS) return outline.classes[label];
  return (track.cpu ? threadText(outline.threads[label]) : outline.labels[label]) ?? "";
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {Strip} strip
 */
function drawMarks(pen, scale, strip) {
  const { runs, row } = strip;
  const [x, middle] = [scale.from(strip.origin), row.top + row.height / 2];
  const crowded = [];
  for (let at = 0; at < runs.length; at += 5) {
    const here = x(runs[at]);
    const before = at ? here - x(runs[at - 4]) : scale.width;
    const after = (at + 5 < runs.length ? x(runs[at + 5]) : scale.width + 20) - here;
    if (runs[at + 3] > 1 || Math.min(before, after) < 4) {
      crowded.push(...runs.slice(at, at + 5));
      continue;
    }
    const name = nameOf(strip, runs[at + 2]);
    pen.fillStyle = markColour(name);
    pen.beginPath();
    for (const [dx, dy] of [
      [0, -6],
      [4, 0],
      [0, 6],
      [-4, 0],
    ])
      pen.lineTo(here + dx, middle + dy);
    pen.fill();
    pen.fillStyle = colour("dim");
    if (after > 70 && here > 0)
      write(pen, name.slice(name.indexOf(":") + 1), here + 7, middle + 0.5, after - 16);
  }
  const columns = density(crowded, x, scale.width);
  const most = Math.max(4, ...columns);
  pen.fillStyle = colour("density");
  columns.forEach((count, column) => {
    const height = Math.round(3 + (row.height - 5) * Math.sqrt(count / most));
    if (count > 0) pen.fillRect(column, row.top + row.height - 1 - height, 1, height);
  });
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {Strip} strip
 */
export function drawStrip(pen, scale, strip) {
  const { runs, row, origin, track } = strip;
  if (row.kind === MARKS) return drawMarks(pen, scale, strip);
  const [x, height] = [scale.from(origin), row.height - 1];
  const isOwn = state.track === (track.thread ?? track.cpu)?.track;
  const chosen = isOwn ? state.slice?.map((time) => Number(time - origin)) : undefined;
  let outline = null;
  for (let at = 0; at < runs.length; at += 5) {
    const [label, count, flags] = [runs[at + 2], runs[at + 3], runs[at + 4]];
    const left = Math.round(x(runs[at]));
    const width = Math.max(1, Math.round(x(runs[at + 1])) - left);
    const name = nameOf(strip, label);
    if (runs[at] === chosen?.[0] && runs[at + 1] === chosen[1]) outline = [left, width];
    if (STATES[label] === "blocked" && row.kind === STATE) {
      fill(pen, "blocked", left, row.top + (height >> 1), width, 1);
      continue;
    }
    pen.fillStyle = row.kind === STATE ? colour(STATES[label]) : sliceColour(name);
    if (flags & UNFINISHED && count === 1 && width > 8) {
      const fade = pen.createLinearGradient(
        left + width - Math.min(60, width / 2),
        0,
        left + width,
        0,
      );
      fade.addColorStop(0, String(pen.fillStyle));
      fade.addColorStop(1, colour("back"));
      pen.fillStyle = fade;
    }
    // A crowd of short slices must not look like one long one.
    pen.globalAlpha = width < 4 && left % 2 && row.kind !== STATE ? 0.7 : 1;
    pen.fillRect(left, row.top, width > 3 ? width - 1 : width, height);
    pen.globalAlpha = 1;
    if (width < 26 || row.kind === STATE) continue;
    const start = Math.max(0, left) + 4;
    pen.fillStyle = colour("text");
    const text = count > 1 ? counted(count, "slice") : name;
    write(
      pen,
      text,
      start,
      row.top + height / 2 + 0.5,
      Math.min(left + width, scale.width) - start - 4,
    );
  }
  if (outline) {
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    pen.strokeRect(outline[0], row.top, outline[1], height);
  }
}

/**
 * @param {number} flags
 * @param {string} length
 */
function lengthText(flags, length) {
  if (flags & DISPLACED) return "it had not ended here; if it ends, it is whole in a row below";
  if (flags & UNFINISHED) return "its end is not in the trace; drawn up to its last sign of life";
  return flags & SET_ASIDE ? `${length}, but set aside: events may be missing from it` : length;
}

/** The run at a position, or the nearest within a few pixels.
 * @param {Scale} scale
 * @param {Strip} strip
 * @param {number} position */
export function runAt(scale, strip, position) {
  const { runs, row, origin } = strip;
  const x = scale.from(origin);
  let [best, nearest] = [-1, 5];
  for (let at = 0; at < runs.length; at += 5) {
    const distance = Math.max(0, x(runs[at]) - position, position - x(runs[at + 1]));
    if (distance < nearest) [best, nearest] = [at, distance];
  }
  if (best < 0) return null;
  const [from, to, label, count, flags] = runs.slice(best, best + 5);
  const [begin, end] = [origin + BigInt(from), origin + BigInt(to)];
  const near = [from, to].every(Number.isSafeInteger) ? "" : "≈";
  const [length, start] = [end - begin, begin - extent()[0]].map((ns) => near + duration(ns));
  const name = nameOf(strip, label) + (row.kind === PAIRS ? ` → ${strip.outline.pair?.to}` : "");
  const many = counted(count, row.kind === MARKS ? "event" : "slice");
  const lines =
    count > 1 ? [`${many} in ${length}`, flags & MIXED ? `${name}, and others` : name] : [name];
  const isSlice = count === 1 && row.kind !== MARKS;
  if (isSlice) lines.push(lengthText(flags, length));
  return { begin, end, isSlice, isWhole: !(flags & UNFINISHED), lines: [...lines, `at ${start}`] };
}
