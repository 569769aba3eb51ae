// The tracks. Only those in sight are asked for, labelled and drawn.

/** @import { Pending, Picture } from "./api.js" */
/** @import { Row, Track } from "./layout.js" */
/** @import { Series } from "./plot.js" */
import { ask, latest, Refusal } from "./api.js";
import { colour, eachFrame, fill, penFor, Scale } from "./canvas.js";
import { selectAt } from "./detail.js";
import { button, find, make, say, showTip } from "./dom.js";
import { missingText } from "./format.js";
import { onDrag, pan, selecting, zoomable } from "./gestures.js";
import { layOut } from "./layout.js";
import { affecting, describeHoles, drawHoles } from "./loss.js";
import { cellAt, drawSeries, plotName } from "./plot.js";
import { drawRuler, drawSelection, RULER, ticks } from "./ruler.js";
import { drawStrip, runAt } from "./slices.js";
import { jump, padded, state, update, view, watch } from "./state.js";

const LOSS = { top: RULER, height: 21 };
const [scroller, labels] = [find("timeline", HTMLElement), find("labels", HTMLElement)];
const [canvas, ruler] = [find("tracks", HTMLCanvasElement), find("ruler", HTMLCanvasElement)];
const search = find("find", HTMLInputElement);

/** @type {Track[]} */
let tracks = [];
/** The last answer, which is stretched to the view until the next one comes.
 * @type {(Picture & {origin: bigint, runs: Map<string, number[]>}) | null} */
let picture = null;
/** @type {Map<string, (Series & {origin: bigint}) | string>} */
const plots = new Map();
/** @type {Map<Track, HTMLElement>} */
let labelled = new Map();

const scale = () => new Scale(view(), Math.max(1, scroller.clientWidth - labels.offsetWidth));
const inSight = (/** @type {{top: number, height: number}} */ { top, height }) =>
  top + height > scroller.scrollTop - 100 && top < scroller.scrollTop + scroller.clientHeight + 100;

/** @param {Track} track
 * @param {Row} row */
function strip(track, row) {
  const [runs, outline] = [picture?.runs.get(row.id), state.outline];
  return picture && runs && outline ? { outline, track, row, runs, origin: picture.origin } : null;
}

function draw() {
  const [own, height] = [scale(), scroller.clientHeight];
  const hasLoss = Boolean(state.outline && missingText(state.outline.missing));
  const top = penFor(ruler, own.width, RULER + (hasLoss ? LOSS.height : 0));
  const pen = penFor(canvas, own.width, height);
  if (!picture) return;
  const x = own.from(picture.origin);
  say(
    find("lost-here", HTMLElement),
    hasLoss ? `In view: ${missingText(picture.missing) || "no loss"}` : "",
  );
  drawRuler(top, own, picture.time);
  drawHoles(top, picture.holes, x, LOSS, true);
  drawSelection(top, own, RULER + LOSS.height);

  for (const tick of ticks(own)) fill(pen, "grid", tick.x, 0, 1, height);
  pen.save();
  pen.translate(0, -Math.round(scroller.scrollTop));
  for (const track of tracks.filter(inSight)) {
    const plot = plots.get(track.key);
    if (track.type === "group") fill(pen, "group", 0, track.top, own.width, track.height);
    fill(pen, "line", 0, track.top + track.height - 1, own.width, 1);
    if (plot) drawHoles(pen, picture.holes, x, track, false);
    pen.fillStyle = colour("dim");
    if (typeof plot === "string") pen.fillText(plot, 8, track.top + track.height / 2);
    else if (plot) drawSeries(pen, plot, own.from(plot.origin), track);
    for (const found of track.rows.filter(inSight).map((row) => strip(track, row))) {
      if (found) drawStrip(pen, own, found);
    }
    const holes = affecting(picture.holes, track);
    // The ruler counts the losses that many tracks share.
    const isOwn = holes.every(({ tid }) => tid !== null);
    drawHoles(pen, holes, x, { ...track, height: track.height - 1 }, isOwn);
  }
  pen.restore();
  pen.fillStyle = colour("dim");
  if (!tracks.length && state.find) pen.fillText("No thread or process has that name.", 12, 20);
  drawSelection(pen, own, height);
}

const redraw = eachFrame(draw);

/** @param {Track} track */
function label({ key, type, name, note, top, height, canFold }) {
  const without = (/** @type {string[]} */ keys) => keys.filter((other) => other !== key);
  const [title, aside] = type === "plot" ? plotName(key) : [name, note];
  const line = make("div", "", make("span", "name", title));
  const made = make("div", `label ${type}`, line);
  made.title = `${title} ${aside}`;
  if (type === "plot") {
    line.append(
      make("span", "gap"),
      button("small", () => update({ plots: without(state.plots) }), "Remove"),
    );
    made.append(make("div", "dim", make("span", "name", aside)));
  } else {
    const isFolded = state.folded.includes(key);
    const toggle = () => {
      update({ folded: isFolded ? without(state.folded) : [...state.folded, key] });
      [...labelled]
        .find(([track]) => track.key === key)?.[1]
        .querySelector("button")
        ?.focus();
    };
    const fold = button("plain fold", toggle, isFolded ? "▸" : "▾");
    Object.assign(fold, { ariaLabel: `Fold ${title}`, ariaExpanded: String(!isFolded) });
    line.prepend(canFold ? fold : make("span", "fold"));
    line.append(make("span", "dim", aside));
  }
  Object.assign(made.style, { top: `${top}px`, height: `${height}px` });
  return made;
}

const loadPicture = latest(async () => {
  const [[begin, end], { width }] = [view(), scale()];
  const rows = tracks
    .filter(inSight)
    .flatMap((track) => track.rows.filter(inSight).map((row) => row.id));
  if (!state.outline?.extent) return;
  /** @type {Picture} */
  const answer = await ask("picture", { begin, end, width, rows: rows.join() });
  picture = {
    ...answer,
    origin: begin,
    runs: new Map(answer.rows.map((runs, index) => [rows[index], runs])),
  };
  redraw();
});

const loadPlots = latest(async () => {
  const [[begin, end], { width }] = [view(), scale()];
  let isPending = false;
  for (const { key } of tracks.filter((track) => track.type === "plot" && inSight(track))) {
    try {
      /** @type {Series | Pending} */
      const answer = await ask("plot", { begin, end, width, field: key });
      isPending ||= "pending" in answer;
      plots.set(
        key,
        "pending" in answer
          ? `Reading: ${Math.floor(100 * answer.pending)}%`
          : { ...answer, origin: begin },
      );
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      plots.set(key, error.message);
    }
    redraw();
  }
  return isPending;
});

function refresh() {
  const shown = new Map(
    tracks.filter(inSight).map((track) => [track, labelled.get(track) ?? label(track)]),
  );
  for (const [track, element] of labelled) if (!shown.has(track)) element.remove();
  labels.append(...[...shown.values()].filter((element) => !element.isConnected));
  labelled = shown;
  redraw();
  loadPicture();
  loadPlots();
}

function arrange() {
  tracks = state.outline ? layOut(state.outline) : [];
  search.value = state.find;
  labels.style.height = `${tracks.reduce((sum, track) => sum + track.height, 0)}px`;
  scroller.scrollTop = state.scroll;
  refresh();
}

/** Scrolls to the selection's track, and unfolds what hides it.
 * @param {Partial<typeof state>} changes */
function reveal(changes) {
  const own = () => tracks.find((track) => (track.thread ?? track.cpu)?.track === state.track);
  // A URL says by itself what is in sight.
  if (state.track < 0 || "scroll" in changes) return;
  if (!own()) update({ folded: state.folded.filter((key) => key.startsWith("t")), find: "" });
  const track = own();
  const isHidden =
    track &&
    (track.top + track.height <= state.scroll ||
      track.top + 20 > state.scroll + scroller.clientHeight);
  if (isHidden) update({ scroll: Math.max(0, track.top - 30) });
}

/** @param {MouseEvent} event */
function hit({ offsetX, offsetY }) {
  const holds = (/** @type {{top: number, height: number}} */ { top, height }) =>
    offsetY + scroller.scrollTop >= top && offsetY + scroller.scrollTop < top + height;
  const [own, track] = [scale(), tracks.find(holds)];
  if (!track || !picture) return null;
  const [plot, row] = [plots.get(track.key), track.rows.find(holds)];
  if (typeof plot === "object") {
    const cell = cellAt(plot, own.from(plot.origin), offsetX);
    return cell && { track, lines: cell.lines, time: plot.origin + BigInt(cell.begin), run: null };
  }
  const found = row && strip(track, row);
  const run = found ? runAt(own, found, offsetX) : null;
  const [from, to] = run?.isSlice ? [own.x(run.begin), own.x(run.end)] : [offsetX, offsetX];
  const losses = describeHoles(affecting(picture.holes, track), own.from(picture.origin), from, to);
  return { track, lines: [...(run?.lines ?? []), ...losses], time: run?.begin, run };
}

onDrag(canvas, (down) => {
  const [own, from, scroll, found] = [scale(), view(), scroller.scrollTop, hit(down)];
  if (down.shiftKey) return selecting(down, own);
  return {
    move: (dx, dy) => {
      pan(-dx / own.width, from);
      scroller.scrollTop = scroll - dy;
    },
    end: (hasMoved) => {
      if (hasMoved) return;
      const { run, time, track } = found ?? {};
      update({ slice: run?.isSlice && run.isWhole ? [run.begin, run.end] : null });
      if (time === undefined) update({ selected: -1, track: -1 });
      else selectAt(time, (track?.thread ?? track?.cpu)?.track ?? -1);
    },
  };
});
onDrag(ruler, (down) => selecting(down, scale()));
canvas.ondblclick = (event) => {
  const run = hit(event)?.run;
  if (run && run.end > run.begin) jump({ view: padded([run.begin, run.end], 8n) });
};
canvas.onpointermove = (event) => {
  const found = event.buttons ? null : hit(event);
  canvas.style.cursor = found?.time === undefined ? "grab" : "pointer";
  showTip(event, found?.lines);
};
ruler.onpointermove = (event) => {
  const { offsetX, offsetY } = event;
  if (picture)
    showTip(
      event,
      offsetY > RULER
        ? describeHoles(picture.holes, scale().from(picture.origin), offsetX, offsetX)
        : [],
    );
};
for (const element of [canvas, ruler]) {
  element.onpointerleave = showTip;
  element.addEventListener("wheel", (event) => showTip(event), { passive: true });
  zoomable(element);
}
scroller.onscroll = () => update({ scroll: Math.round(scroller.scrollTop) });
search.oninput = () => update({ find: search.value, scroll: 0 });
new ResizeObserver(refresh).observe(scroller);
watch(["outline", "folded", "plots", "find"], arrange);
watch(["scroll"], () => {
  if (Math.abs(scroller.scrollTop - state.scroll) > 1) scroller.scrollTop = state.scroll;
});
watch(["view", "scroll"], refresh);
watch(["track", "slice"], reveal);
watch(["range", "slice", "cursor", "listed", "theme"], redraw);
