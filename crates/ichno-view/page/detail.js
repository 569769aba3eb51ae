// The panel for what is selected: a slice, an event or a thread.

/** @import { Outline, Pending } from "./api.js" */
/** @import { Detailed } from "./fields.js" */
/** @import { Range } from "./state.js" */
/** @import { States, Why } from "./why.js" */
import { ask, latest, Refusal } from "./api.js";
import { find, icon, line, make, waiting } from "./dom.js";
import { fields } from "./fields.js";
import { counted, duration, grouped, pairText, rough, whoText } from "./format.js";
import { NOTHING, threadOf, trackOf } from "./selection.js";
import { clamp, extent, jump, state, update, watch } from "./state.js";
import { causesOf, statesOf } from "./why.js";

/** @typedef {{name: string | null, place: number, stack: number, thread: number, first: number,
 *   last: number | null, callers: string[], more_callers: number, is_timed: boolean, remarks: string[]}} Slice
 * @typedef {{longer: number, is_bound: boolean, count: number, median_ns: string | null}} Rank */

const pane = find("detail", HTMLElement);
/** The slice whose rank is being worked out, and the element that will say it.
 * @type {{question: Record<string, string | number | bigint>, element: HTMLElement} | null} */
let ranked = null;
/** What the pane shows. Drawing it again would lose the user's selection of its text. */
let shownKey = "";

const width = () => Math.max(60, pane.clientWidth - 40);

/** @param {string} title
 * @param {Node[]} parts */
function show(title, ...parts) {
  const close = icon("×", "Select nothing", () => jump(NOTHING));
  pane.replaceChildren(make("div", "heading", make("h3", "gap", title), close), ...parts);
}

/** An event that the command line's selection leaves out has no fields to show.
 * @param {number | null} id
 * @returns {Promise<Detailed | null>} */
async function eventAt(id) {
  if (id === null) return null;
  return ask("event", { id }).catch((error) =>
    error instanceof Refusal ? null : Promise.reject(error),
  );
}

const loadRank = latest(async () => {
  if (!ranked?.element.isConnected) return;
  const { question, element } = ranked;
  /** @type {Rank | Pending} */
  const rank = await ask("rank", question);
  if ("pending" in rank) {
    element.textContent = `counting: ${Math.floor(100 * rank.pending)}%`;
    return true;
  }
  const place = rank.is_bound
    ? `not among the ${grouped(rank.longer)} slowest`
    : `number ${grouped(rank.longer + 1)} from the slowest`;
  const median =
    rank.median_ns && rank.count > 2 ? `; the median is ${rough(BigInt(rank.median_ns))}` : "";
  element.textContent = `${rank.longer ? place : "the slowest"} of ${grouped(rank.count)}${median}`;
});

/** Returns false while the answer is not ready.
 * @param {Outline} outline
 * @param {Range} times
 * @param {() => boolean} isCurrent */
async function showSlice(outline, [begin, end], isCurrent) {
  const { kind, label, track } = state;
  const thread = threadOf(track);
  const facts = [
    line("duration", duration(end - begin)),
    line("from start", duration(begin - extent()[0])),
  ];
  /** @type {{slice: Slice | null, why: Why | null, unlit?: number} | Pending} */
  const answer =
    thread === null
      ? { slice: null, why: null }
      : await ask("slice", { begin, end, thread, kind, label: label < 0 ? null : label });
  if ("pending" in answer) {
    show("Selected interval", ...facts, waiting(answer.pending));
    return false;
  }
  const { slice, why, unlit } = answer;
  const first = await eventAt(slice?.first ?? null);
  const last = await eventAt(slice?.last ?? null);
  if (!isCurrent()) return false;
  if (first) facts.push(line("time", first.time));
  facts.push(line("time_ns", String(begin)));
  if (thread !== null) facts.push(line("thread", whoText(outline, slice?.stack ?? thread, begin)));
  if (slice && slice.stack !== slice.thread)
    facts.push(line("ended on", whoText(outline, slice.thread, end)));
  const rank = make("span");
  if (slice?.is_timed) facts.push(line("rank", rank));
  const callers = slice?.callers.map((name) => make("div", "frame", name)) ?? [];
  if (slice?.more_callers)
    callers.push(make("div", "dim", `and ${grouped(slice.more_callers)} more`));
  show(
    slice
      ? (slice.name ?? pairText(outline.pairs[Number(kind.slice("pair:".length))]))
      : "Selected interval",
    ...facts,
    ...(slice?.remarks ?? []).map((text) => make("p", "caveat", text)),
    ...(why ? causesOf(why) : []),
    ...(unlit
      ? [
          make(
            "p",
            "caveat",
            `The first ${counted(unlit, "step")} of its critical path are counted, but not lit.`,
          ),
        ]
      : []),
    ...fields("Arguments", first, 0, width()),
    ...fields("Result", last, 0, width()),
    ...(callers.length ? [make("h2", "", "Called from"), ...callers] : []),
  );
  ranked = slice && { question: { begin, end, kind, label: slice.place }, element: rank };
  loadRank();
  const own = slice ? trackOf(slice.stack) : track;
  shownKey = keyOf({ ...state, track: own });
  update({
    path: why?.path ?? [],
    track: own,
    selected: first?.id ?? -1,
    cursor: first && BigInt(first.at),
  });
  return true;
}

/** @param {Outline} outline
 * @param {() => boolean} isCurrent */
async function showEvent(outline, isCurrent) {
  // A URL can name an event that has not been read yet. The next outline brings it.
  if (outline.progress !== null && state.selected >= outline.events) return true;
  /** @type {Detailed} */
  const event = await ask("event", { id: state.selected });
  if (!isCurrent()) return false;
  const { name, time, time_ns, at, thread } = event;
  update({ cursor: BigInt(at) });
  show(
    name,
    line("time", time),
    line("time_ns", time_ns),
    line("from start", duration(BigInt(time_ns) - extent()[0])),
    line("thread", whoText(outline, thread, BigInt(at))),
    ...fields("Fields", event, 0, width()),
    ...fields("Context", event, 1, width()),
  );
  return true;
}

/** @param {Outline} outline
 * @param {number} thread */
async function showThread(outline, thread) {
  const { pid, events, names, host } = outline.threads[thread];
  const [begin, end] = (state.range ?? extent()).map((time) => clamp(time, ...extent()));
  const hasStates = outline.cpus.some((cpu) => cpu.host === host);
  /** @type {States | Pending | null} */
  const answer = hasStates ? await ask("states", { begin, end, thread }) : null;
  const isPending = answer && "pending" in answer;
  show(
    whoText(outline, thread),
    ...(pid === null ? [] : [line("process", String(pid))]),
    ...(names ? [line("names", names.map(([, name]) => name).join(", then "))] : []),
    line("in all", counted(events, "event")),
    ...(answer
      ? [make("h2", "", state.range ? "In the selected range" : "In the whole trace")]
      : []),
    ...(isPending ? [waiting(answer.pending)] : answer ? statesOf(answer) : []),
    ...(answer
      ? []
      : [make("p", "dim", "Record with --sched to see its CPU time and its states.")]),
  );
  return !isPending;
}

/** @param {typeof state} own */
function keyOf({ slice, kind, label, track, selected, range, outline, theme }) {
  const what = slice
    ? [slice, kind, label, track]
    : selected >= 0
      ? [selected, theme]
      : [track, range];
  return [...what, slice ? outline?.progress === null : outline?.events].join();
}

const load = latest(
  async () => {
    const { slice, selected, track, outline } = state;
    const key = keyOf(state);
    if (!outline || key === shownKey) return;
    const isCurrent = () => key === keyOf(state);
    const thread = threadOf(track);
    const hasThread = thread !== null && thread < outline.threads.length;
    pane.hidden = !slice && selected < 0 && !hasThread;
    shownKey = key;
    update({ path: state.path.length ? [] : state.path, ...(selected < 0 && { cursor: null }) });
    let isShown = true;
    if (slice) isShown = await showSlice(outline, slice, isCurrent);
    else if (selected >= 0) isShown = await showEvent(outline, isCurrent);
    else if (hasThread) isShown = await showThread(outline, thread);
    if (!isShown) shownKey = "";
    return !isShown;
  },
  (message) => show("Selection", make("pre", "error", message)),
);

watch(["selected", "slice", "kind", "label", "track", "range", "outline", "theme"], load);
