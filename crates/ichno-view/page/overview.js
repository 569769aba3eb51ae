// The density of events over the whole trace.

/** @import { Picture } from "./api.js" */
import { ask, latest } from "./api.js";
import { density, eachFrame, fill, penFor, Scale } from "./canvas.js";
import { find } from "./dom.js";
import { duration } from "./format.js";
import { onDrag, selecting } from "./gestures.js";
import { drawLosses } from "./loss.js";
import { drawMarks } from "./marks.js";
import { drawSelection } from "./ruler.js";
import { extent, fitted, glide, jump, padded, state, update, view, watch, whole } from "./state.js";

const HEIGHT = 44;
const BAR = 3;
/** How near to an edge of the view's box the pointer takes hold of it. */
const GRIP = 5;
const canvas = find("overview", HTMLCanvasElement);
const tracks = find("tracks", HTMLCanvasElement);
/** @type {(Picture & {origin: bigint}) | null} */
let picture = null;

const scale = () => new Scale(whole(), tracks.clientWidth);

function draw() {
  const [own, [begin, end]] = [scale(), state.range ?? extent()];
  find("range-name", HTMLElement).textContent = state.range ? "Selected range" : "Whole trace";
  find("range-text", HTMLElement).textContent = duration(end - begin);
  find("range-clear", HTMLElement).hidden = !state.range;
  const pen = penFor(canvas, own.width, HEIGHT);
  if (!picture) return;
  const x = own.from(picture.origin);
  const columns = density(picture.rows[0], (offset) => x(offset) / BAR, Math.ceil(own.width / BAR));
  const most = Math.max(...columns);
  columns.forEach((count, column) => {
    const height = Math.ceil((HEIGHT - 10) * Math.sqrt(count / most));
    if (count > 0) fill(pen, "density", BAR * column, HEIGHT - height, BAR, height);
  });
  drawLosses(pen, picture.losses, x, { top: 0, height: 7 }, false);
  drawSelection(pen, own, HEIGHT);
  drawMarks(pen, own, HEIGHT, false);
  const [left, right] = view().map((time) => Math.round(own.x(time)));
  if (right - left < own.width) {
    fill(pen, "tint", left, 0, right - left, HEIGHT);
    for (const edge of [left - 1, right]) fill(pen, "accent", edge, 0, 2, HEIGHT);
  }
}

const load = latest(async () => {
  const [begin, end] = whole();
  if (!tracks.clientWidth) return;
  /** @type {Picture} */
  const answer = await ask("picture", { begin, end, width: tracks.clientWidth, rows: "0.0.0" });
  picture = { ...answer, origin: begin };
  draw();
});

/** Which ends of the view's box a drag from here moves: one edge, both, or none.
 * @param {PointerEvent} event */
function grip({ offsetX, shiftKey }) {
  const [left, right] = view().map((time) => scale().x(time));
  if (!state.view || shiftKey || offsetX < left - GRIP || offsetX > right + GRIP) return null;
  const isWide = right - left > 4 * GRIP;
  return [!(isWide && offsetX > right - GRIP), !(isWide && offsetX < left + GRIP)];
}

onDrag(canvas, (down) => {
  const ends = grip(down);
  const from = view();
  const [begin, end] = from;
  if (!ends) {
    return selecting(down, scale(), (hasMoved) => {
      const time = scale().time(down.offsetX);
      const half = (end - begin) / 2n;
      if (hasMoved && state.range) update({ view: padded(state.range, 50n) });
      else jump({ view: fitted([time - half, time + half]) });
    });
  }
  return {
    move: (dx) => {
      const shift = BigInt(Math.round(dx / scale().perNs));
      const [first, last] = from.map((time, side) => (ends[side] ? time + shift : time));
      glide("view", { view: fitted(first < last ? [first, last] : [last, first]) });
    },
  };
});
canvas.onpointermove = (event) => {
  const ends = grip(event);
  canvas.style.cursor = ends ? (ends.every(Boolean) ? "grab" : "ew-resize") : "";
};
canvas.ondblclick = () => jump({ view: null, range: null });
find("range-clear", HTMLElement).onclick = () => jump({ range: null });
new ResizeObserver(load).observe(tracks);
watch(["outline"], load);
watch(["view", "range", "cursor", "slice", "marks", "theme"], eachFrame(draw));
