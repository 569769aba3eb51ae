// Everything that the page shows, and its copy in the URL.

/** @import { Outline, Place } from "./api.js" */
/** @typedef {[bigint, bigint]} Range */

const SHORTEST = 10n;
/** After this many milliseconds, the same gesture is a new one. */
const PAUSE = 700;
const LIMIT = 2n ** 63n - 1n;

const defaults = () => ({
  /** `null` is the whole trace. */
  view: /** @type {Range | null} */ (null),
  range: /** @type {Range | null} */ (null),
  /** The selected slice, and the track that it or the selected event is on. */
  slice: /** @type {Range | null} */ (null),
  track: -1,
  /** What the slice is: `call`, `pair:NUMBER`, or nothing for any other interval. */
  kind: "",
  label: -1,
  selected: -1,
  /** The table's first row; -1 follows the view. */
  row: -1,
  scroll: 0,
  height: 36,
  tab: "summary",
  event: "",
  where: "",
  /** The column that the table is sorted by, after a `-` if it falls. Without one, time rises. */
  order: "",
  find: "",
  measure: "",
  by: "",
  group: 0,
  flame: -1,
  stacks: "",
  direction: "",
  highlight: "",
  /** The run that the flame graph is of, and what it is compared with: a run's number, or `kept`. */
  run: -1,
  against: "",
  kept: /** @type {Range | null} */ (null),
  search: "",
  sort: "",
  theme: "",
  folded: /** @type {string[]} */ ([]),
  pinned: /** @type {string[]} */ ([]),
  hidden: /** @type {string[]} */ ([]),
  plots: /** @type {string[]} */ ([]),
  /** Each is a time, a space and a note. */
  marks: /** @type {string[]} */ ([]),
  /** A list in JSON. Without one, the command line's pairing holds. */
  pairs: "",
});

export const state = {
  ...defaults(),
  outline: /** @type {Outline | null} */ (null),
  /** The times of the table's rows, and of the selected event. */
  listed: /** @type {Range | null} */ (null),
  cursor: /** @type {bigint | null} */ (null),
  /** The selected slice's critical path. */
  path: /** @type {Place[]} */ ([]),
  /** Where the keyboard points: a time, and a distance from the top of the first track. */
  caret: /** @type {{time: bigint, y: number} | null} */ (null),
};

/** @typedef {keyof typeof state} Key */
/** @type {[Key[], (changes: Partial<typeof state>) => unknown][]} */
const watchers = [];
let timer = 0;
let lastGesture = { name: "", at: 0 };

/**
 * @param {Key[]} keys
 * @param {(changes: Partial<typeof state>) => unknown} watcher
 */
export function watch(keys, watcher) {
  watchers.push([keys, watcher]);
}

/** Loads more modules, and tells their watchers of all that has been set so far.
 * @param {() => Promise<unknown>} load */
export async function joining(load) {
  const known = watchers.length;
  await load();
  for (const [, watcher] of watchers.slice(known)) watcher({ ...state });
}

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  const same = (/** @type {Key} */ key) => state[key] === changes[key];
  const changed = /** @type {Key[]} */ (Object.keys(changes)).filter((key) => !same(key));
  Object.assign(state, changes);
  for (const [keys, watcher] of watchers) {
    if (keys.some((key) => changed.includes(key))) watcher(changes);
  }
  // Browsers refuse to rewrite the URL at every frame.
  timer ||= setTimeout(save, 200);
}

/** A change that the browser's Back button undoes.
 * @param {Partial<typeof state>} changes */
export function jump(changes) {
  save();
  history.pushState(null, "");
  lastGesture = { name: "", at: 0 };
  update(changes);
}

/** One step of a gesture, all of which the Back button undoes at once.
 * @param {string} name
 * @param {Partial<typeof state>} changes */
export function glide(name, changes) {
  const isSame = lastGesture.name === name && performance.now() - lastGesture.at < PAUSE;
  if (isSame) update(changes);
  else jump(changes);
  lastGesture = { name, at: performance.now() };
}

/** The list with `key`, or without it if it has it.
 * @param {string[]} keys
 * @param {string} key */
export function toggled(keys, key) {
  return keys.includes(key) ? keys.filter((other) => other !== key) : [...keys, key];
}

function save() {
  clearTimeout(timer);
  timer = 0;
  const query = new URLSearchParams();
  for (const [key, usual] of Object.entries(defaults())) {
    const value = state[/** @type {Key} */ (key)];
    if (Array.isArray(value)) {
      for (const part of value) query.append(key, String(part));
    } else if (value !== usual) {
      query.set(key, String(value));
    }
  }
  history.replaceState(null, "", query.size ? `#${query}` : location.pathname);
}

export function restore() {
  const query = new URLSearchParams(location.hash.slice(1));
  const read = (/** @type {[string, unknown]} */ [key, usual]) => {
    const all = query.getAll(key);
    if (Array.isArray(usual)) return [key, all];
    if (typeof usual === "string") return [key, all[0] ?? usual];
    const times = all.filter((text) => /^-?\d{1,19}$/.test(text)).map(BigInt);
    if (typeof usual === "number") return [key, times.length ? Number(times[0]) : usual];
    return [key, times.length === 2 && times[0] <= times[1] ? times : null];
  };
  lastGesture = { name: "", at: 0 };
  update(Object.fromEntries(Object.entries(defaults()).map(read)));
}

/**
 * @template {bigint | number} T
 * @param {T} value
 * @param {T} least
 * @param {T} most
 */
export function clamp(value, least, most) {
  if (value < least) return least;
  if (value > most) return most;
  return value;
}

/** The times of the first and the last event.
 * @returns {Range} */
export function extent() {
  const [begin, end] = state.outline?.extent ?? ["0", "0"];
  return [BigInt(begin), BigInt(end)];
}

/** @param {Range} range
 * @param {bigint} parts
 * @returns {Range} */
export function padded([begin, end], parts) {
  const margin = (end - begin) / parts + SHORTEST / 2n;
  return [clamp(begin - margin, -LIMIT, LIMIT), clamp(end + margin, -LIMIT, LIMIT)];
}

export function whole() {
  return padded(extent(), 100n);
}

/** The nearest view that lies within the trace.
 * @param {Range} range
 * @returns {Range} */
export function fitted([begin, end]) {
  const [first, last] = whole();
  const span = clamp(end - begin, SHORTEST, last - first);
  const start = clamp(begin, first, last - span);
  return [start, start + span];
}

export function view() {
  return state.view ? fitted(state.view) : whole();
}

/** The view, moved as little as shows `time`.
 * @param {bigint} time */
export function showing(time) {
  const [begin, end] = view();
  const margin = (end - begin) / 10n;
  const shift = time < begin ? time - begin - margin : time - end + margin;
  return begin <= time && time <= end ? state.view : fitted([begin + shift, end + shift]);
}
