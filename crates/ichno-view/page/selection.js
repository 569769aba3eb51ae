// Selects an event, a slice or a case, and brings it into view.

/** @import { Case, Head, Pending } from "./api.js" */
/** @import { Hit } from "./scene.js" */
/** @import { Range } from "./state.js" */
import { ask, latest } from "./api.js";
import { jump, padded, showing, state, update } from "./state.js";

export const NOTHING = { slice: null, kind: "", label: -1, selected: -1, track: -1 };

/** @param {number} thread */
export const trackOf = (thread) => 2 * thread + 2;
/** @param {number} track */
export const threadOf = (track) => (track > 0 && track % 2 === 0 ? track / 2 - 1 : null);

/** The latest request. One that a later one has overtaken selects nothing.
 * @type {() => Promise<(() => void) | undefined>} */
let request = async () => undefined;
const perform = latest(async () => {
  const own = request;
  const finish = await own();
  if (own === request) finish?.();
});

/** @param {typeof request} wanted */
function begin(wanted) {
  request = wanted;
  perform();
}

/** Selects the event at a time: the track's, of that class, and the next of several such.
 * @param {bigint} time
 * @param {number} track
 * @param {number | null} label */
function selectAt(time, track, label) {
  const after = state.cursor === time && state.selected >= 0 ? state.selected : null;
  begin(async () => {
    /** @type {{id: number | null}} */
    const { id } = await ask("locate", { begin: time, thread: threadOf(track), label, after });
    return () => jump({ ...NOTHING, track, selected: id ?? -1 });
  });
}

/** Selects what the pointer or the keyboard is on.
 * @param {Hit} found */
export function choose(found) {
  const { run, time, track } = found ?? {};
  const number = run?.track ?? (track?.thread ?? track?.cpu)?.track ?? -1;
  if (run?.isSlice && run.isWhole)
    select([run.begin, run.end], number, run.kind, run.label, state.view);
  else if (time !== undefined) selectAt(time, number, run?.eventClass ?? null);
  else if (state.track >= 0 || state.selected >= 0) jump(NOTHING);
}

/**
 * @param {Range} slice
 * @param {number} track
 * @param {string} kind as in the state
 * @param {number} label
 * @param {Range | null} view
 */
export function select(slice, track, kind = "", label = -1, view = padded(slice, 2n)) {
  request = async () => undefined;
  jump({ view, slice, track, kind, label, selected: -1 });
}

/** Shows a case of a report, on the thread that had its id on its host.
 * @param {Case | undefined} found
 * @param {string} kind
 * @param {number} label */
export function visit(found, kind, label = -1) {
  if (!found) return;
  const { tid, host, begin_ns, end_ns } = found;
  begin(async () => {
    /** @type {{thread: number | null} | Pending} */
    let answer = { pending: 0 };
    while ("pending" in answer) answer = await ask("thread", { tid, host, begin: end_ns });
    const { thread } = answer;
    const track = thread === null ? -1 : trackOf(thread);
    return () => select([BigInt(begin_ns), BigInt(end_ns)], track, kind, label);
  });
}

/** @param {Head} event
 * @param {(changes: Partial<typeof state>) => void} change */
export function selectEvent({ id, at, thread }, change = update) {
  const cursor = BigInt(at);
  change({ ...NOTHING, selected: id, cursor, track: trackOf(thread), view: showing(cursor) });
}
