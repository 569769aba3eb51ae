// What the timeline shows now, and what lies at a point of it.

/** @import { Picture } from "./api.js" */
/** @import { Row, Track } from "./layout.js" */
/** @import { Series } from "./plot.js" */
/** @import { Strip } from "./slices.js" */
import { Scale } from "./canvas.js";
import { find } from "./dom.js";
import { affecting, describeLosses } from "./loss.js";
import { cellAt } from "./plot.js";
import { runAt } from "./slices.js";
import { state, view } from "./state.js";

export const scroller = find("timeline", HTMLElement);
export const labels = find("labels", HTMLElement);

export const scene = {
  tracks: /** @type {Track[]} */ ([]),
  /** Of what is in sight. Asking the browser for it at each of thousands of tracks would be slow. */
  height: 0,
  /** The last answer, which is stretched to the view until the next one comes. `places` has the
   * index of each row in it.
   * @type {(Picture & {origin: bigint, places: Map<string, number>}) | null} */
  picture: null,
  /** @type {Map<string, (Series & {origin: bigint}) | string>} */
  plots: new Map(),
};

export function scale() {
  return new Scale(view(), Math.max(1, scroller.clientWidth - labels.offsetWidth));
}

/** @param {{top: number, height: number}} band */
export function inSight({ top, height }) {
  return top + height > state.scroll - 100 && top < state.scroll + scene.height + 100;
}

/** The height of the pinned tracks, if they leave enough room to stay while the others scroll. */
export function pinnedHeight() {
  const unpinned = scene.tracks.findIndex((track) => !track.isPinned);
  const height = scene.tracks
    .slice(0, Math.max(0, unpinned))
    .reduce((sum, track) => sum + track.height, 0);
  return height < 0.7 * scroller.clientHeight ? height : 0;
}

/** Moves the pinned tracks to the top of what is in sight. */
export function holdPinned() {
  const shift = (pinnedHeight() ? state.scroll : 0) - (scene.tracks[0]?.top ?? 0);
  for (const track of scene.tracks.filter(({ isPinned }) => isPinned)) {
    for (const band of [track, ...track.rows]) band.top += shift;
  }
}

/**
 * @param {Track} track
 * @param {Row} row
 * @returns {Strip | null}
 */
export function strip(track, row) {
  const { picture } = scene;
  const { outline } = state;
  const place = picture?.places.get(row.id);
  if (!picture || !outline || place === undefined) return null;
  return {
    outline,
    track,
    row,
    runs: picture.rows[place],
    times: picture.times[place],
    origin: picture.origin,
  };
}

/** `y` is from the top of the first track.
 * @param {number} x
 * @param {number} y */
export function hit(x, y) {
  const holds = (/** @type {{top: number, height: number}} */ { top, height }) =>
    y >= top && y < top + height;
  const { picture } = scene;
  const own = scale();
  const track = scene.tracks.find(holds);
  if (!track || !picture) return null;
  const plot = scene.plots.get(track.key);
  if (typeof plot === "object") {
    const cell = cellAt(plot, own.from(plot.origin), x);
    return cell && { track, lines: cell.lines, time: plot.origin + BigInt(cell.begin), run: null };
  }
  const row = track.rows.find(holds);
  const found = row && strip(track, row);
  const run = found ? runAt(own, found, x) : null;
  const [from, to] = run?.isSlice ? [own.x(run.begin), own.x(run.end)] : [x, x];
  const losses = describeLosses(affecting(picture.losses, track), own, picture.origin, [from, to]);
  return { track, lines: [...(run?.lines ?? []), ...losses], time: run?.begin, run };
}

/** @typedef {ReturnType<typeof hit>} Hit */
