// The density of events over the whole trace.

/** @import { Picture } from "./api.js" */
import { ask, latest } from "./api.js";
import { density, eachFrame, fill, penFor, Scale } from "./canvas.js";
import { find } from "./dom.js";
import { duration } from "./format.js";
import { onDrag, selecting } from "./gestures.js";
import { drawHoles } from "./loss.js";
import { drawSelection } from "./ruler.js";
import { extent, fitted, padded, state, update, view, watch, whole } from "./state.js";

const [HEIGHT, BAR] = [50, 3];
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
  drawHoles(pen, picture.holes, x, { top: 0, height: 7 }, false);
  drawSelection(pen, own, HEIGHT);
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

onDrag(canvas, (down) =>
  selecting(down, scale(), (hasMoved) => {
    const [[begin, end], time] = [view(), scale().time(down.offsetX)];
    const half = (end - begin) / 2n;
    update({
      view: hasMoved && state.range ? padded(state.range, 50n) : fitted([time - half, time + half]),
    });
  }),
);
canvas.ondblclick = () => update({ view: null, range: null });
find("range-clear", HTMLElement).onclick = () => update({ range: null });
new ResizeObserver(load).observe(tracks);
watch(["outline"], load);
watch(["view", "range", "cursor", "slice", "theme"], eachFrame(draw));
