// Draws a row's marks or slices, and says what one of them is.

/** @import { Outline } from "./api.js" */
/** @import { Pen, Scale } from "./canvas.js" */
/** @import { Row, Track } from "./layout.js" */
import { colour, density, fill, markColour, sliceColour, write } from "./canvas.js";
import { counted, duration, pairText, percent, threadText } from "./format.js";
import {
  CALLBACKS,
  CALLS,
  INTERLEAVED,
  INTERRUPTS,
  MARKS,
  PAIRS,
  SAMPLES,
  STATE,
} from "./layout.js";
import { trackOf } from "./selection.js";
import { Columns, drawColumns } from "./shares.js";
import { extent, state } from "./state.js";

const UNFINISHED = 1;
const MIXED = 2;
const SET_ASIDE = 4;
const DISPLACED = 8;
export const STATE_NAMES = [
  "Running",
  "In a system call",
  "Waiting for a CPU",
  "Blocked",
  "Pre-empted",
];
/** The colours of a run's three times, and which of them each state counts as. */
const LAYERS = ["running", "syscall", "waiting"];
const LAYER_OF_STATE = [0, 1, 2, -1, 2];
/** In pixels. A narrower slice only adds its share to its columns. */
const NARROW = 3;

/** `runs` has five numbers for each run: beginning and end from `origin`, label, count and flags.
 * `times` has three for each run of several slices.
 * @typedef {{outline: Outline, track: Track, row: Row, runs: number[], times: number[], origin: bigint}} Strip
 * @typedef {{from: number, to: number, label: number, count: number, flags: number, shares: number[]}} Run */

const isMarks = (/** @type {Row} */ { kind }) => kind === MARKS || kind === SAMPLES;

/** A CPU's run that is set aside may have been any thread's, or none's.
 * @param {Strip} strip
 * @param {number} flags */
function isUnknown({ track, row }, flags) {
  return Boolean(track.cpu && row.kind === CALLS && flags & SET_ASIDE);
}

/** `shares` are the parts of a run's length that its three times take.
 * @param {Strip} strip
 * @returns {Generator<Run>} */
export function* runsOf(strip) {
  const { runs, times, row } = strip;
  for (let at = 0, timed = 0; at < runs.length; at += 5) {
    const [from, to, label, count, flags] = runs.slice(at, at + 5);
    const layer = row.kind === STATE ? LAYER_OF_STATE[label] : Number(isUnknown(strip, flags));
    const isCrowd = count > 1 && !isMarks(row);
    const shares = [0, 1, 2].map((own) =>
      isCrowd ? times[timed++] / (to - from || 1) : Number(own === layer),
    );
    yield { from, to, label, count, flags, shares };
  }
}

/**
 * @param {Strip} strip
 * @param {Run} run
 */
function nameOf({ outline, track, row, origin }, { label, from }) {
  if (row.kind === STATE) return STATE_NAMES[label];
  if (row.kind === MARKS) return outline.classes[label];
  if (row.kind === PAIRS) return pairText(outline.pairs[row.pairing]);
  if (row.kind === SAMPLES) return outline.functions[label] ?? "[unknown]";
  if (row.kind === INTERRUPTS) return outline.interrupts[label];
  if (track.callback) return outline.labels[track.callback.label];
  return track.cpu
    ? threadText(outline.threads[label], origin + BigInt(from))
    : (outline.labels[label] ?? "");
}

/** What a click on a slice selects: the track of its thread, and its kind and label as in the state.
 * @param {Strip} strip
 * @param {Run} run */
function identity({ track, row }, { label }) {
  const own = (track.thread ?? track.cpu)?.track ?? -1;
  if (row.kind === CALLBACKS)
    return { track: trackOf(label), kind: "call", label: track.callback?.label ?? -1 };
  if (row.kind === PAIRS) return { track: own, kind: `pair:${row.pairing}`, label: -1 };
  const isCall = track.thread && (row.kind === CALLS || row.kind === INTERLEAVED);
  return isCall ? { track: own, kind: "call", label } : { track: own, kind: "", label: -1 };
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {Strip} strip
 */
function drawMarks(pen, scale, strip) {
  const { row } = strip;
  const runs = [...runsOf(strip)];
  const x = scale.from(strip.origin);
  const middle = row.top + row.height / 2;
  const crowded = [];
  for (const [at, run] of runs.entries()) {
    const here = x(run.from);
    const before = at ? here - x(runs[at - 1].to) : scale.width;
    const after = (runs[at + 1] ? x(runs[at + 1].from) : scale.width + 20) - here;
    if (run.count > 1 || Math.min(before, after) < 4) {
      crowded.push(...strip.runs.slice(5 * at, 5 * at + 5));
      continue;
    }
    const name = nameOf(strip, run);
    pen.fillStyle = markColour(name);
    pen.beginPath();
    if (row.kind === SAMPLES) pen.arc(here, middle, 3.5, 0, 2 * Math.PI);
    else
      for (const [dx, dy] of [
        [0, -6],
        [4, 0],
        [0, 6],
        [-4, 0],
      ])
        pen.lineTo(here + dx, middle + dy);
    pen.fill();
    pen.fillStyle = colour("dim");
    const text = row.kind === SAMPLES ? name : name.slice(name.indexOf(":") + 1);
    if (after > 70 && here > 0) write(pen, text, here + 7, middle + 0.5, after - 16);
  }
  const columns = density(crowded, x, scale.width);
  const most = Math.max(4, ...columns);
  pen.fillStyle = colour(row.kind === SAMPLES ? "sample" : "density");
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
function drawStates(pen, scale, strip) {
  const x = scale.from(strip.origin);
  const band = { top: strip.row.top, height: strip.row.height - 1 };
  const layers = LAYERS.map(() => new Columns(scale.width));
  pen.fillStyle = colour("blocked");
  for (const { from, to, shares } of runsOf(strip)) {
    // Where nothing covers this line, the thread is blocked.
    if (strip.track.thread) pen.fillRect(x(from), band.top + band.height - 1, x(to) - x(from), 1);
    for (const [layer, share] of shares.entries())
      if (share) layers[layer].add(x(from), x(to), share);
  }
  drawColumns(
    pen,
    layers.map((columns, layer) => [columns, () => colour(LAYERS[layer])]),
    band,
  );
}

/**
 * @param {Pen} pen
 * @param {string} name
 * @param {Run} run
 * @param {{left: number, width: number, top: number, height: number, room: number}} box
 */
function drawSlice(pen, name, { flags }, { left, width, top, height, room }) {
  pen.fillStyle = sliceColour(name);
  if (flags & UNFINISHED && width > 8) {
    const fade = pen.createLinearGradient(
      left + width - Math.min(60, width / 2),
      0,
      left + width,
      0,
    );
    fade.addColorStop(0, sliceColour(name));
    fade.addColorStop(1, colour("back"));
    pen.fillStyle = fade;
  }
  pen.fillRect(left, top, width, height);
  // A shade, and not a gap, parts it from the next, so that it covers all of its time.
  fill(pen, "edge", left, top, 1, height);
  const start = Math.max(0, left) + 4;
  pen.fillStyle = colour("text");
  if (width >= 26)
    write(pen, name, start, top + height / 2 + 0.5, Math.min(left + width, room) - start - 4);
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {Strip} strip
 */
function drawSlices(pen, scale, strip) {
  const x = scale.from(strip.origin);
  const band = { top: strip.row.top, height: strip.row.height - 1 };
  const crowd = new Columns(scale.width);
  const unknown = new Columns(scale.width);
  /** @type {string[]} */
  const colours = [];
  const sought = state.search.toLowerCase();
  const isCpuRun = strip.track.cpu && strip.row.kind === CALLS;
  for (const run of runsOf(strip)) {
    const name = nameOf(strip, run);
    const left = x(run.from);
    const width = x(run.to) - left;
    if (run.shares[1]) unknown.add(left, left + width, run.shares[1]);
    if (run.count === 1 && isUnknown(strip, run.flags)) continue;
    if (run.count === 1 && width >= NARROW) {
      drawSlice(pen, name, run, { left, width, ...band, room: scale.width });
      if (sought && name.toLowerCase().includes(sought))
        fill(pen, "found", left, band.top, width, 3);
      continue;
    }
    crowd.add(left, left + width, run.shares[0]);
    for (let column = Math.floor(left); column <= left + width; column++)
      colours[column] = sliceColour(name);
    // A short call must stay in sight, however small its share.
    pen.fillStyle = sliceColour(name);
    pen.globalAlpha = run.count === 1 ? 0.9 : 0.5;
    if (!isCpuRun)
      pen.fillRect(Math.floor(left), band.top, Math.max(1, Math.round(width)), band.height);
    pen.globalAlpha = 1;
  }
  drawColumns(
    pen,
    [
      [crowd, (column) => colours[column]],
      [unknown, () => colour("line")],
    ],
    band,
  );
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {Strip} strip
 */
export function drawStrip(pen, scale, strip) {
  const { row, origin } = strip;
  if (isMarks(row)) return drawMarks(pen, scale, strip);
  (row.kind === STATE ? drawStates : drawSlices)(pen, scale, strip);
  if (!state.slice) return;
  const [from, to] = state.slice.map((time) => Number(time - origin));
  for (const run of runsOf(strip)) {
    if (run.from !== from || run.to !== to) continue;
    const { track, kind, label } = identity(strip, run);
    if (track !== state.track || kind !== state.kind || ![-1, label].includes(state.label))
      continue;
    const [left, right] = state.slice.map((time) => scale.x(time));
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    pen.strokeRect(left, row.top, right - left, row.height - 1);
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

/**
 * @param {Strip} strip
 * @param {Run} run of several
 * @param {string} length
 */
function crowdLines(strip, run, length) {
  const { kind } = strip.row;
  const noun = { [MARKS]: "event", [SAMPLES]: "sample", [STATE]: "state" }[kind] ?? "slice";
  const head = `${counted(run.count, noun)} in ${length}`;
  const shares = run.shares.map((share) => percent(share, 1));
  if (kind === STATE)
    return [head, ...shares.map((share, layer) => `${STATE_NAMES[layer]}: ${share}`)];
  const names = nameOf(strip, run) + (run.flags & MIXED ? ", and others" : "");
  if (isMarks(strip.row)) return [head, names];
  const unknown = run.shares[1] ? `, and ${shares[1]} is not known` : "";
  return [head, names, `they take ${shares[0]} of that time${unknown}`];
}

/** The run at a position, or the nearest within a few pixels.
 * @param {Scale} scale
 * @param {Strip} strip
 * @param {number} position */
export function runAt(scale, strip, position) {
  const { row, origin } = strip;
  const x = scale.from(origin);
  let run = null;
  let nearest = 5;
  for (const own of runsOf(strip)) {
    const distance = Math.max(0, x(own.from) - position, position - x(own.to));
    if (distance < nearest) [run, nearest] = [own, distance];
  }
  if (!run) return null;
  const begin = origin + BigInt(run.from);
  const end = origin + BigInt(run.to);
  const near = [run.from, run.to].every(Number.isSafeInteger) ? "" : "≈";
  const [length, start] = [end - begin, begin - extent()[0]].map((ns) => near + duration(ns));
  const isSlice = run.count === 1 && !isMarks(row);
  const lines = run.count > 1 ? crowdLines(strip, run, length) : [nameOf(strip, run)];
  if (isSlice && isUnknown(strip, run.flags))
    lines.splice(0, 1, "Not known who ran", `${length}; it began with ${lines[0]}`);
  else if (isSlice) lines.push(lengthText(run.flags, length));
  return {
    ...identity(strip, run),
    begin,
    end,
    isSlice,
    isWhole: !(run.flags & UNFINISHED),
    eventClass: row.kind === MARKS && !(run.flags & MIXED) ? run.label : null,
    lines: [...lines, `at ${start}`],
  };
}
