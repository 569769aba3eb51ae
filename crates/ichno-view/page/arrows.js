// Arrows for wake-ups and messages, and the selected slice's critical path.

/** @import { Pen, Scale } from "./canvas.js" */
/** @import { Track } from "./layout.js" */
import { ask } from "./api.js";
import { colour, fill } from "./canvas.js";
import { find, say } from "./dom.js";
import { inSight, pinnedHeight, scene, scroller } from "./scene.js";
import { trackOf } from "./selection.js";
import { state, view } from "./state.js";

/** Each has its two tracks, its two times from the view's beginning, and its text.
 * @typedef {{arrows: [number[], number[], string][], is_crowded: boolean}} Arrows */

/** With more arrows than this, none has its text. */
const LABELLED = 12;
/** @type {Arrows & {origin: bigint}} */
let shown = { arrows: [], is_crowded: false, origin: 0n };

export async function loadArrows() {
  const { outline, track } = state;
  const hasAny =
    outline?.cpus.length || outline?.has_ros2 || outline?.pairs.some((pair) => pair.across_threads);
  const [begin, end] = view();
  /** @type {Arrows} */
  const answer = hasAny
    ? await ask("arrows", { begin, end, track: track < 0 ? null : track })
    : { arrows: [], is_crowded: false };
  shown = { ...answer, origin: begin };
  say(
    find("arrows-note", HTMLElement),
    answer.is_crowded && !answer.arrows.length ? "Zoom in for arrows" : "",
  );
}

/** By number: the threads and CPUs that have a track, in sight or not. */
function numbered() {
  const own = scene.tracks.filter((track) => track.key.startsWith("t"));
  return new Map(own.map((track) => [track.number, track]));
}

/** The middle of a track's first row, or else the edge beyond which it lies.
 * @param {Track} track */
function anchor({ rows, top, isPinned }) {
  const middle = rows[0] ? rows[0].top + rows[0].height / 2 : top + 10;
  const least = state.scroll + (isPinned ? 0 : pinnedHeight()) - 4;
  return Math.min(Math.max(middle, least), state.scroll + scroller.clientHeight + 4);
}

/**
 * @param {Pen} pen
 * @param {number[]} from
 * @param {number[]} to
 */
function arrow(pen, [x0, y0], [x1, y1]) {
  const angle = Math.atan2(y1 - y0, x1 - x0);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
  pen.beginPath();
  pen.arc(x0, y0, 2, 0, 2 * Math.PI);
  pen.moveTo(x1, y1);
  for (const turn of [-0.45, 0.45])
    pen.lineTo(x1 - 8 * Math.cos(angle + turn), y1 - 8 * Math.sin(angle + turn));
  pen.fill();
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 */
export function drawArrows(pen, scale) {
  if (!shown.arrows.length) return;
  const tracks = numbered();
  // An arrow keeps its direction only if its ends are not moved to the canvas's edge.
  const x = (/** @type {number} */ offset) =>
    (offset + Number(shown.origin - scale.begin)) * scale.perNs;
  pen.lineWidth = 1;
  for (const [numbers, [begin, end], text] of shown.arrows) {
    const [from, to] = numbers.map((number) => tracks.get(number));
    if (!from || !to || !(inSight(from) || inSight(to))) continue;
    const isOwn = numbers.includes(state.track);
    const top = anchor(from);
    const bottom = anchor(to);
    pen.strokeStyle = colour(isOwn ? "text" : "dim");
    pen.fillStyle = pen.strokeStyle;
    pen.globalAlpha = isOwn || state.track < 0 ? 0.9 : 0.35;
    arrow(pen, [x(begin), top], [x(end), bottom]);
    const isLabelled = shown.arrows.length <= LABELLED && text !== "wake-up";
    if (isLabelled) pen.fillText(text, (x(begin) + x(end)) / 2 + 6, (top + bottom) / 2);
  }
  pen.globalAlpha = 1;
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 */
export function drawPath(pen, scale) {
  if (!state.path.length) return;
  const tracks = numbered();
  const band = new Path2D();
  /** @type {{thread: number, y: number} | null} */
  let last = null;
  for (const { thread, begin_ns, end_ns } of state.path) {
    const track = tracks.get(trackOf(thread));
    if (!track) continue;
    const [left, right] = [begin_ns, end_ns].map((time) => scale.x(BigInt(time)));
    const y = anchor(track);
    if (last && last.thread !== thread) fill(pen, "path", left - 0.5, last.y, 1, y - last.y);
    const isCovered = !track.isPinned && track.top < state.scroll + pinnedHeight();
    if (!isCovered) band.rect(left, track.top, Math.max(0.5, right - left), track.height - 1);
    if (!isCovered) fill(pen, "path", left, track.top, Math.max(0.5, right - left), 2);
    last = { thread, y };
  }
  pen.fillStyle = colour("path");
  pen.globalAlpha = 0.16;
  pen.fill(band);
  pen.globalAlpha = 1;
}
