// The tracks. Only those in sight are asked for, labelled and drawn.

/** @import { Pending, Picture } from "./api.js" */
/** @import { Pen, Scale } from "./canvas.js" */
/** @import { Track } from "./layout.js" */
/** @import { Series } from "./plot.js" */
import { ask, latest, Refusal } from "./api.js";
import { drawArrows, drawPath, loadArrows } from "./arrows.js";
import { colour, eachFrame, fill, penFor } from "./canvas.js";
import { drawCaret } from "./caret.js";
import { find, say, showTip } from "./dom.js";
import { missingText } from "./format.js";
import { onDrag, pan, selecting, zoomable } from "./gestures.js";
import { showLabels } from "./labels.js";
import { layOut } from "./layout.js";
import { affecting, describeLosses, drawLosses } from "./loss.js";
import { drawMarks } from "./marks.js";
import { drawSeries } from "./plot.js";
import { drawRuler, drawSelection, RULER, ticks } from "./ruler.js";
import {
  hit,
  holdPinned,
  inSight,
  labels,
  pinnedHeight,
  scale,
  scene,
  scroller,
  strip,
} from "./scene.js";
import { choose } from "./selection.js";
import { drawStrip } from "./slices.js";
import { jump, padded, state, update, view, watch } from "./state.js";

const LOSS = { top: RULER, height: 21 };
const canvas = find("tracks", HTMLCanvasElement);
const ruler = find("ruler", HTMLCanvasElement);

/** By a track's key: those of the groups around it.
 * @type {Map<string, string[]>} */
let outer = new Map();

/**
 * @param {Pen} pen
 * @param {Scale} own
 * @param {Track} track
 */
function drawTrack(pen, own, track) {
  const { picture } = scene;
  if (!picture) return;
  const x = own.from(picture.origin);
  const plot = scene.plots.get(track.key);
  if (track.children) fill(pen, "group", 0, track.top, own.width, track.height);
  if (track.isPinned) fill(pen, "panel", 0, track.top, own.width, track.height);
  fill(pen, "line", 0, track.top + track.height - 1, own.width, 1);
  if (plot) drawLosses(pen, picture.losses, x, track, false);
  pen.fillStyle = colour("dim");
  if (typeof plot === "string") pen.fillText(plot, 8, track.top + track.height / 2);
  else if (plot) drawSeries(pen, plot, own.from(plot.origin), track);
  for (const found of track.rows.filter(inSight).map((row) => strip(track, row))) {
    if (found) drawStrip(pen, own, found);
  }
  const losses = affecting(picture.losses, track);
  // The ruler counts the losses that many tracks share.
  const isOwn = losses.every(({ tid }) => tid !== null);
  drawLosses(pen, losses, x, { top: track.top, height: track.height - 1 }, isOwn);
}

function draw() {
  const { picture, tracks } = scene;
  const own = scale();
  const height = scroller.clientHeight;
  const hasLoss = Boolean(state.outline && missingText(state.outline.missing));
  const top = penFor(ruler, own.width, RULER + (hasLoss ? LOSS.height : 0));
  const pen = penFor(canvas, own.width, height);
  if (!picture) return;
  say(
    find("lost-here", HTMLElement),
    hasLoss ? `In view: ${missingText(picture.missing) || "no loss"}` : "",
  );
  drawRuler(top, own, picture.time);
  drawLosses(top, picture.losses, own.from(picture.origin), LOSS, true);
  drawSelection(top, own, RULER + LOSS.height);
  drawMarks(top, own, RULER, true);

  for (const tick of ticks(own)) fill(pen, "grid", tick.x, 0, 1, height);
  pen.save();
  pen.translate(0, -state.scroll);
  const shown = tracks.filter(inSight);
  for (const track of shown) if (!track.isPinned) drawTrack(pen, own, track);
  for (const track of shown) if (track.isPinned) drawTrack(pen, own, track);
  drawPath(pen, own);
  drawArrows(pen, own);
  drawCaret(pen, own);
  pen.restore();
  pen.fillStyle = colour("dim");
  if (!tracks.length && state.find) pen.fillText("No track has that name.", 12, 20);
  drawSelection(pen, own, height);
  drawMarks(pen, own, height, false);
}

const redraw = eachFrame(draw);

let announcePicture = () => {};
/** @type {Promise<void>} */
export const firstPicture = new Promise((resolve) => {
  announcePicture = resolve;
});

const loadPicture = latest(async () => {
  if (!state.outline?.extent) return;
  const [begin, end] = view();
  const rows = scene.tracks
    .filter(inSight)
    .flatMap((track) => track.rows.filter(inSight).map((row) => row.id));
  /** @type {Picture} */
  const answer = await ask("picture", {
    begin,
    end,
    width: scale().width,
    rows: rows.join(),
  }).finally(announcePicture);
  scene.picture = {
    ...answer,
    origin: begin,
    places: new Map(rows.map((id, place) => [id, place])),
  };
  redraw();
  await loadArrows();
  redraw();
});

const loadPlots = latest(async () => {
  const [begin, end] = view();
  let isPending = false;
  for (const { key } of scene.tracks.filter((track) => track.type === "plot" && inSight(track))) {
    try {
      /** @type {Series | Pending} */
      const answer = await ask("plot", { begin, end, width: scale().width, field: key });
      isPending ||= "pending" in answer;
      scene.plots.set(
        key,
        "pending" in answer
          ? `Reading: ${Math.floor(100 * answer.pending)}%`
          : { ...answer, origin: begin },
      );
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      scene.plots.set(key, error.message);
    }
    redraw();
  }
  return isPending;
});

function refresh() {
  scene.height = scroller.clientHeight;
  holdPinned();
  showLabels();
  redraw();
  loadPicture();
  loadPlots();
}

function arrange() {
  if (!state.outline) return;
  const layout = layOut(state.outline);
  scene.tracks = layout.shown;
  outer = layout.outer;
  labels.style.height = `${layout.height}px`;
  scroller.scrollTop = state.scroll;
  if (state.outline.progress === null) update({ scroll: Math.round(scroller.scrollTop) });
  refresh();
}

/** Scrolls to the selection's track, and brings back what hides it.
 * @param {Partial<typeof state>} changes */
function reveal(changes) {
  const key = `t${state.track}`;
  const own = () => scene.tracks.find((track) => track.key === key);
  const isOnCallback = scene.tracks.some(
    (track) => track.callback?.label === state.label && state.kind === "call" && inSight(track),
  );
  // A URL says by itself what is in sight.
  if (!outer.has(key) || isOnCallback || "scroll" in changes) return;
  if (!own()) {
    const isOther = (/** @type {string} */ other) => !outer.get(key)?.includes(other);
    const hidden = state.hidden.filter((other) => other !== key && isOther(other));
    update({ folded: state.folded.filter(isOther), hidden, find: "" });
  }
  const track = own();
  if (!track || (track.isPinned && pinnedHeight())) return;
  const isAbove = track.top + track.height <= state.scroll + pinnedHeight();
  if (isAbove || track.top + 20 > state.scroll + scroller.clientHeight)
    update({ scroll: Math.max(0, track.top - 30 - pinnedHeight()) });
}

const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
  hit(offsetX, offsetY + state.scroll);

onDrag(canvas, (down) => {
  const own = scale();
  if (down.shiftKey) return selecting(down, own);
  const from = view();
  const { scroll } = state;
  const found = under(down);
  update({ caret: null });
  return {
    move: (dx, dy) => {
      pan(-dx / own.width, from);
      scroller.scrollTop = scroll - dy;
    },
    end: (hasMoved) => hasMoved || choose(found),
  };
});
onDrag(ruler, (down) => selecting(down, scale()));
canvas.ondblclick = (event) => {
  const run = under(event)?.run;
  if (run && run.end > run.begin) jump({ view: padded([run.begin, run.end], 8n) });
};
canvas.onpointermove = (event) => {
  const found = event.buttons ? null : under(event);
  canvas.style.cursor = found?.time === undefined ? "grab" : "pointer";
  showTip(event, found?.lines);
};
ruler.onpointermove = (event) => {
  const { picture } = scene;
  const { offsetX, offsetY } = event;
  const isOnLosses = picture && offsetY > RULER;
  showTip(
    event,
    isOnLosses ? describeLosses(picture.losses, scale(), picture.origin, [offsetX, offsetX]) : [],
  );
};
for (const element of [canvas, ruler]) {
  element.onpointerleave = showTip;
  element.addEventListener("wheel", (event) => showTip(event), { passive: true });
  zoomable(element);
}
scroller.onscroll = () => update({ scroll: Math.round(scroller.scrollTop) });
new ResizeObserver(refresh).observe(scroller);
watch(["outline", "folded", "pinned", "hidden", "sort", "plots", "find"], arrange);
watch(["scroll"], () => {
  if (Math.abs(scroller.scrollTop - state.scroll) > 1) scroller.scrollTop = state.scroll;
});
watch(["view", "scroll", "track"], refresh);
watch(["track", "slice"], reveal);
watch(["range", "slice", "cursor", "listed", "theme", "path", "caret", "marks", "search"], redraw);
