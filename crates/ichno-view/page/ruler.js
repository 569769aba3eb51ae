// The time axis, and the marks of what is selected.

/** @import { Pen, Scale } from "./canvas.js" */
import { colour, fill } from "./canvas.js";
import { duration } from "./format.js";
import { extent, state } from "./state.js";

export const RULER = 34;

/** Round distances from the trace's first event.
 * @param {Scale} scale */
export function ticks(scale) {
  const origin = extent()[0];
  const end = scale.time(scale.width);
  const least = 130 / scale.perNs;
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  const step = BigInt(power) * BigInt([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const found = [];
  for (let tick = ((scale.begin - origin) / step) * step; origin + tick <= end; tick += step) {
    found.push({ x: Math.round(scale.x(origin + tick)), tick });
  }
  return found;
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {string} time of the view's beginning
 */
export function drawRuler(pen, scale, time) {
  fill(pen, "panel", 0, 0, scale.width, RULER);
  for (const { x, tick } of ticks(scale)) {
    fill(pen, "line", x, 17, 1, RULER - 17);
    pen.fillStyle = colour("text");
    if (x >= 0) pen.fillText(tick ? duration(tick) : "0", x + 5, 25);
  }
  pen.fillStyle = colour("dim");
  pen.fillText(time, 5, 9);
  const span = `${duration(scale.time(scale.width) - scale.begin)} in view`;
  pen.fillText(span, scale.width - pen.measureText(span).width - 6, 9);
  if (state.listed) {
    const [left, right] = state.listed.map((listed) => scale.x(listed));
    fill(pen, "accent", left - 1, RULER - 3, right - left + 3, 3);
  }
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {number} height
 */
export function drawSelection(pen, scale, height) {
  if (state.range) {
    const [left, right] = state.range.map((time) => Math.round(scale.x(time)));
    pen.globalAlpha = 0.14;
    fill(pen, "dim", 0, 0, Math.max(0, left), height);
    fill(pen, "dim", right, 0, Math.max(0, scale.width - right), height);
    pen.globalAlpha = 1;
    for (const x of [left, right]) fill(pen, "accent", x, 0, 1, height);
  }
  pen.globalAlpha = 0.55;
  const times = new Set([state.cursor ?? [], state.slice ?? []].flat());
  for (const time of times) fill(pen, "text", Math.round(scale.x(time)), 0, 1, height);
  pen.globalAlpha = 1;
}
