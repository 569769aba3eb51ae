// The keyboard's pointer in the timeline: where it zooms, and what it selects.

/** @import { Pen, Scale } from "./canvas.js" */
import { fill } from "./canvas.js";
import { find, showTip } from "./dom.js";
import { hit, pinnedHeight, scale, scene, scroller, strip } from "./scene.js";
import { choose } from "./selection.js";
import { runsOf } from "./slices.js";
import { clamp, glide, showing, state, update, view, whole } from "./state.js";

const canvas = find("tracks", HTMLCanvasElement);
/** The end of the range that stays while Shift is held.
 * @type {bigint | null} */
let held = null;

/** The rows, and the plots, that it can be on. */
function bands() {
  return scene.tracks.flatMap((track) =>
    (track.type === "plot" ? [track] : track.rows).map(({ top, height }) => ({
      track,
      top,
      height,
    })),
  );
}

/** It first appears on the selection, or else in the middle of the first row in sight. */
function current() {
  const [begin, end] = view();
  const inView = [state.caret?.time, state.cursor].find(
    (time) => typeof time === "bigint" && begin <= time && time <= end,
  );
  const all = state.caret ? [] : bands();
  const own =
    all.find(({ track }) => track.key === `t${state.track}`) ??
    all.find(({ top }) => top >= state.scroll);
  return {
    time: inView ?? (begin + end) / 2n,
    y: state.caret?.y ?? (own ? own.top + own.height / 2 : 0),
  };
}

function found() {
  const { time, y } = current();
  return hit(scale().x(time), y);
}

/** @param {{time: bigint, y: number}} caret */
function place(caret) {
  const least = Math.ceil(caret.y + 20 - scroller.clientHeight);
  const most = Math.floor(caret.y - 20 - pinnedHeight());
  const isPinned = hit(0, caret.y)?.track.isPinned && pinnedHeight();
  const scroll = isPinned ? state.scroll : Math.max(0, clamp(state.scroll, least, most));
  update({ caret, view: showing(caret.time), scroll });
  const box = canvas.getBoundingClientRect();
  const lines = found()?.lines ?? [];
  showTip({ clientX: box.x + scale().x(caret.time), clientY: box.y + caret.y - scroll }, lines);
  find("spoken", HTMLElement).textContent = lines.join("; ");
}

/** @param {number} direction
 * @param {KeyboardEvent} event */
function along(direction, { shiftKey, ctrlKey }) {
  const caret = current();
  const step = BigInt(Math.ceil((ctrlKey ? 1 : 20) / scale().perNs));
  const time = clamp(caret.time + BigInt(direction) * step, ...whole());
  held = shiftKey ? (held ?? caret.time) : null;
  if (held !== null) glide("select", { range: held < time ? [held, time] : [time, held] });
  place({ ...caret, time });
}

/** @param {number} direction */
function across(direction) {
  const caret = current();
  const middles = bands()
    .map(({ top, height }) => top + height / 2)
    .sort((a, b) => a - b);
  const y = direction > 0 ? middles.find((y) => y > caret.y) : middles.findLast((y) => y < caret.y);
  place({ ...caret, y: state.caret ? (y ?? caret.y) : caret.y });
}

/** To the middle of the next mark or slice in view, in its row.
 * @param {number} direction */
function hop(direction) {
  const caret = current();
  const track = found()?.track;
  const row = track?.rows.find(({ top, height }) => caret.y >= top && caret.y < top + height);
  const own = track && row && strip(track, row);
  const [begin, end] = view();
  const within = (/** @type {number} */ offset) =>
    clamp((own?.origin ?? 0n) + BigInt(offset), begin, end);
  const times = own ? [...runsOf(own)].map(({ from, to }) => (within(from) + within(to)) / 2n) : [];
  const time =
    direction > 0
      ? times.find((time) => time > caret.time)
      : times.findLast((time) => time < caret.time);
  place({ ...caret, time: time ?? caret.time });
}

/** @type {Record<string, (event: KeyboardEvent) => void>} */
const KEYS = {
  ArrowLeft: (event) => along(-1, event),
  ArrowRight: (event) => along(1, event),
  ArrowUp: () => across(-1),
  ArrowDown: () => across(1),
  ",": () => hop(-1),
  ".": () => hop(1),
  Enter: () => choose(found()),
};

/**
 * @param {Pen} pen
 * @param {Scale} own
 */
export function drawCaret(pen, own) {
  if (!state.caret) return;
  const x = Math.round(own.x(state.caret.time));
  fill(pen, "accent", x, state.scroll, 1, scroller.clientHeight);
  fill(pen, "accent", x - 3, state.caret.y - 3, 7, 7);
}

addEventListener("keydown", (event) => {
  const isOwn = event.target === scroller || event.target === document.body;
  if (!isOwn || event.altKey || event.metaKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key](event);
});
addEventListener("keyup", ({ key }) => {
  if (key === "Shift") held = null;
});
