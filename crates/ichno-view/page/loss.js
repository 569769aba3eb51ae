// Draws where events are missing: hatched, and darker where that is likely.

/** @import { StreamLosses, Missing } from "./api.js" */
/** @import { Pen, Scale } from "./canvas.js" */
/** @import { Track } from "./layout.js" */
import { colour, fill, penFor } from "./canvas.js";
import { counted, duration, missingText } from "./format.js";
import { clamp, extent } from "./state.js";

const tile = document.createElement("canvas");

/** @param {Pen} pen */
function hatching(pen) {
  const own = penFor(tile, 8, 8);
  own.strokeStyle = colour("loss");
  own.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
  const pattern = /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
  pattern.setTransform(new DOMMatrix().scale(8 / tile.width));
  return pattern;
}

/** A thread can move to any CPU, and so lose events in any stream of its trace.
 * @param {StreamLosses[]} all
 * @param {Track} track */
export function affecting(all, { thread, cpu }) {
  return all.filter(({ stream, trace, tid, pid }) =>
    thread
      ? thread.traces.includes(trace) &&
        (tid ?? thread.tid) === thread.tid &&
        (!pid || !thread.pid || pid === thread.pid)
      : cpu?.streams.includes(stream),
  );
}

/**
 * @param {Pen} pen
 * @param {StreamLosses[]} losses
 * @param {(offset: number) => number} x
 * @param {{top: number, height: number}} band
 * @param {boolean} hasCounts
 */
export function drawLosses(pen, losses, x, { top, height }, hasCounts) {
  const gaps = losses.flatMap((stream) => stream.gaps).sort((a, b) => a[0][2] - b[0][2]);
  if (!gaps.length) return;
  // One path each, so that windows that overlap are no darker.
  const [possible, likely] = [0, 2].map((first) => {
    const path = new Path2D();
    for (const [window] of gaps) {
      path.rect(
        x(window[first]),
        top,
        Math.max(1, x(window[first + 1]) - x(window[first])),
        height,
      );
    }
    return path;
  });
  const pattern = hatching(pen);
  /** @type {[Path2D, string | CanvasPattern, number][]} */
  const coats = [
    [possible, pattern, 0.3],
    [likely, colour("loss"), 0.2],
    [likely, pattern, 0.8],
  ];
  for (const [path, style, alpha] of coats) {
    pen.fillStyle = style;
    pen.globalAlpha = alpha;
    pen.fill(path);
  }
  pen.globalAlpha = 1;
  if (hasCounts) drawCounts(pen, gaps, x, top);
}

/** Windows too narrow for their own counts share one, above a line that joins them.
 * @param {Pen} pen
 * @param {StreamLosses["gaps"]} gaps
 * @param {(offset: number) => number} x
 * @param {number} top */
function drawCounts(pen, gaps, x, top) {
  const room = pen.canvas.clientWidth;
  /** @type {{left: number, right: number, missing: Missing, text: string, width: number}[]} */
  const shared = [];
  const start = (/** @type {(typeof shared)[0]} */ { left, right, width }) =>
    clamp((left + right - width) / 2, 0, room - width);
  for (let [window, missing] of gaps) {
    let [left, right] = window.slice(2).map((offset) => clamp(x(offset), 0, room));
    for (;;) {
      const text = missingText(missing).replace(/ events?/, "");
      const own = { left, right, missing, text, width: pen.measureText(text).width + 8 };
      const last = shared.at(-1);
      if (!last || start(last) + last.width + 4 < start(own)) {
        shared.push(own);
        break;
      }
      shared.pop();
      left = last.left;
      right = Math.max(right, last.right);
      missing = sum(last.missing, missing);
    }
  }
  for (const count of shared) {
    fill(pen, "loss", count.left, top + 10, count.right - count.left, 1);
    fill(pen, "loss", start(count), top + 3, count.width, 15);
    pen.fillStyle = colour("back");
    pen.fillText(count.text, start(count) + 4, top + 11);
  }
}

/** @type {(a: Missing, b: Missing) => Missing} */
const sum = (a, b) => ({
  events: String(BigInt(a.events) + BigInt(b.events)),
  packets: String(BigInt(a.packets) + BigInt(b.packets)),
  damage: a.damage + b.damage,
  unprobed: (a.unprobed ?? 0) + (b.unprobed ?? 0),
  is_bound: a.is_bound || b.is_bound,
});

/** Lines for a tooltip, about the losses between two positions.
 * @param {StreamLosses[]} losses
 * @param {Scale} scale
 * @param {bigint} origin of the losses
 * @param {number[]} positions */
export function describeLosses(losses, scale, origin, [from, to]) {
  const x = scale.from(origin);
  const touches = (/** @type {number[]} */ [begin, end]) =>
    x(begin) - 1 <= to && from <= x(end) + 1;
  // A window without a beginning or an end has a distance that no time could have.
  const at = (/** @type {number} */ offset) =>
    Number.isSafeInteger(offset)
      ? duration(origin + BigInt(offset) - extent()[0])
      : "an unknown time";
  const between = (/** @type {number[]} */ [begin, end]) => `from ${at(begin)} to ${at(end)}`;
  const found = losses.flatMap((stream) => stream.gaps).filter(([window]) => touches(window));
  const lines = found.slice(0, 3).flatMap(([window, missing]) => {
    const possible = between(window);
    const likely = between(window.slice(2));
    return [
      `${missingText(missing)}, ${touches(window.slice(2)) ? "likely" : "possibly"} here`,
      ...(possible === likely ? [likely] : [`likely ${likely}`, `possibly ${possible}`]),
    ];
  });
  return found.length > 3 ? [...lines, `and ${counted(found.length - 3, "other window")}`] : lines;
}
