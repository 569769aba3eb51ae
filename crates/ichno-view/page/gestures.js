// Wheel, drag and keys.

/** @import { Scale } from "./canvas.js" */
/** @import { Range } from "./state.js" */
import { addMark } from "./marks.js";
import { NOTHING } from "./selection.js";
import { clamp, fitted, glide, jump, padded, state, view, whole } from "./state.js";

/** @typedef {{move: (dx: number, dy: number) => void, end?: (hasMoved: boolean) => void}} Drag */

/** Where zooming by keys holds still, as a share of the width. */
let anchor = -1;

/**
 * @param {HTMLElement} element
 * @param {(down: PointerEvent) => Drag} begin
 */
export function onDrag(element, begin) {
  element.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const drag = begin(down);
    const over = new AbortController();
    let hasMoved = false;
    const move = (/** @type {PointerEvent} */ event) => {
      const dx = event.clientX - down.clientX;
      const dy = event.clientY - down.clientY;
      hasMoved ||= Math.hypot(dx, dy) > 3;
      if (hasMoved) drag.move(dx, dy);
    };
    const end = () => {
      over.abort();
      drag.end?.(hasMoved);
    };
    element.setPointerCapture(down.pointerId);
    element.addEventListener("pointermove", move, { signal: over.signal });
    element.addEventListener("pointerup", end, { signal: over.signal });
    element.addEventListener("pointercancel", end, { signal: over.signal });
  };
}

/**
 * @param {PointerEvent} down
 * @param {Scale} scale
 * @param {Drag["end"]} [end]
 * @returns {Drag}
 */
export function selecting({ offsetX }, scale, end) {
  const move = (/** @type {number} */ dx) => {
    const edges = [Math.min(0, dx), Math.max(0, dx)].map((side) =>
      clamp(offsetX + side, 0, scale.width),
    );
    glide("select", { range: [scale.time(edges[0]), scale.time(edges[1])] });
  };
  return { move, end };
}

/** Away from zero, so that the smallest step still moves a view of a few nanoseconds.
 * @param {number} ns */
const atLeastOne = (ns) => BigInt(Math.sign(ns) * Math.ceil(Math.abs(ns)));

/** @param {number} factor
 * @param {number} share of the width, at which time holds still */
function zoom(factor, share) {
  const [[begin, end], [first, last]] = [view(), whole()];
  const growth = clamp(
    atLeastOne(Number(end - begin) * (factor - 1)),
    10n - (end - begin),
    last - first,
  );
  const left = BigInt(Math.round(Number(growth) * share));
  const zoomed = fitted([begin - left, end + growth - left]);
  glide("view", { view: zoomed[1] - zoomed[0] < last - first ? zoomed : null });
}

/** @param {number} share of the width
 * @param {Range} from */
export function pan(share, [begin, end] = view()) {
  const shift = atLeastOne(Number(end - begin) * share);
  if (state.view) glide("view", { view: fitted([begin + shift, end + shift]) });
}

/** @param {HTMLCanvasElement} canvas */
export function zoomable(canvas) {
  const wheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    const [dx, dy] = [event.deltaX, event.deltaY].map(
      (delta) => delta * (event.deltaMode ? 30 : 1),
    );
    if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) pan((dx || dy) / canvas.clientWidth);
    else zoom(Math.exp(clamp(dy, -600, 600) / 300), event.offsetX / canvas.clientWidth);
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
  canvas.addEventListener("pointermove", (event) => {
    anchor = event.offsetX / canvas.clientWidth;
  });
  canvas.addEventListener("pointerleave", () => {
    anchor = -1;
  });
}

function keyAnchor() {
  const [begin, end] = view();
  const shareOf = (/** @type {bigint | null | undefined} */ time) =>
    typeof time === "bigint" ? Number(time - begin) / Number(end - begin) : -1;
  return (
    [shareOf(state.caret?.time), anchor, shareOf(state.cursor)].find(
      (share) => share >= 0 && share <= 1,
    ) ?? 0.5
  );
}

/** By the key's place, whatever the layout. Each takes the seconds that it was held.
 * @type {Record<string, (seconds: number) => void>} */
const MOVES = {
  KeyW: (seconds) => zoom(Math.exp(-4 * seconds), keyAnchor()),
  KeyS: (seconds) => zoom(Math.exp(4 * seconds), keyAnchor()),
  KeyA: (seconds) => pan(-1.2 * seconds),
  KeyD: (seconds) => pan(1.2 * seconds),
};

/** @type {Record<string, () => void>} */
const ACTIONS = {
  0: () => jump({ view: null }),
  m: addMark,
  g: () => document.getElementById("goto")?.focus(),
  r: () => jump({ range: view() }),
  f: () => {
    const target = state.slice ?? state.range;
    if (target) jump({ view: padded(target, 8n) });
  },
  Escape: () => jump({ ...NOTHING, range: null, caret: null }),
  "/": () => document.getElementById("search")?.focus(),
  "?": () => document.getElementById("help")?.togglePopover(),
};

/** @type {Map<string, number>} when each held key last moved the view */
const held = new Map();

/** @param {string} code */
function repeat(code) {
  const last = held.get(code);
  const now = performance.now();
  if (last === undefined) return;
  if (now > last) MOVES[code](Math.min(0.1, (now - last) / 1000));
  held.set(code, Math.max(last, now));
  requestAnimationFrame(() => repeat(code));
}

addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("input:not([type=range]), select");
  if (
    isTyping ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    document.querySelector(":popover-open")
  )
    return;
  if (event.code in MOVES && !held.has(event.code)) {
    // A tap moves a whole step.
    MOVES[event.code](0.1);
    held.set(event.code, performance.now() + 100);
    repeat(event.code);
  } else if (Object.hasOwn(ACTIONS, event.key)) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
});
addEventListener("keyup", (event) => held.delete(event.code));
addEventListener("blur", () => held.clear());
