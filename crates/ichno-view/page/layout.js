// Which tracks there are, in which order, and where each of their rows lies.

/** @import { Cpu, Outline, Thread } from "./api.js" */
import { counted } from "./format.js";
import { state } from "./state.js";

export const [MARKS, STATE, PAIRS, CALLS, INTERLEAVED] = [0, 1, 2, 3, 4];
export const ROW = 18;
const HEAD = 22;
const PLOT = 76;

/**
 * @typedef {{id: string, kind: number, top: number, height: number}} Row
 * @typedef {{key: string, type: "group" | "track" | "plot", name: string, note: string, top: number,
 *   height: number, rows: Row[], canFold: boolean, thread?: Thread, cpu?: Cpu}} Track
 */

/** @param {Outline} outline */
function groups({ threads, hosts }) {
  /** @type {Map<string, {key: string, name: string, note: string, threads: Thread[], events: number}>} */
  const found = new Map();
  for (const thread of threads.filter((thread) => thread.depths.some(Boolean))) {
    const { host, pid, tid } = thread;
    const key = `p${host}.${pid ?? (tid === null ? "none" : "")}`;
    const note = [pid, hosts.length > 1 ? hosts[host] : null]
      .filter((part) => part !== null)
      .join(" on ");
    const unnamed = tid === null ? "Without a thread" : "Threads";
    const name = pid === null ? unnamed : thread.name || "Process";
    const group = found.get(key) ?? { key, name, note, threads: [], events: 0 };
    if (pid !== null && tid === pid) group.name = name;
    group.threads.push(thread);
    group.events += thread.events;
    found.set(key, group);
  }
  return [...found.values()].sort((a, b) => b.events - a.events);
}

/** From top to bottom.
 * @param {Outline} outline */
export function layOut(outline) {
  /** @type {Track[]} */
  const tracks = [];
  const folded = new Set(state.folded);
  const isFound = (/** @type {string} */ text) =>
    text.toLowerCase().includes(state.find.trim().toLowerCase());
  let bottom = 0;
  /** @param {Pick<Track, "key" | "type" | "name" | "note"> & Partial<Track>} track */
  const add = (track) => {
    const height = track.height ?? HEAD;
    tracks.push({ top: bottom, rows: [], canFold: track.type === "group", ...track, height });
    bottom += height;
    return !folded.has(track.key);
  };
  /** @param {number} number
   * @param {[number, number, number][]} kinds each with its rows and their height */
  const rowsOf = (number, kinds) => {
    let top = bottom + 2;
    const rows = kinds.flatMap(([kind, count, height]) =>
      Array.from({ length: count }, (_, depth) => {
        top += height;
        return { id: `${number}.${kind}.${depth}`, kind, top: top - height, height };
      }),
    );
    return { rows, height: Math.max(HEAD, top + 2 - bottom) };
  };

  for (const key of state.plots) add({ key, type: "plot", name: "", note: "", height: PLOT });
  const cpus = outline.cpus.filter((cpu) => isFound(`CPUs CPU ${cpu.number}`));
  if (cpus.length && add({ key: "cpus", type: "group", name: "CPUs", note: "" })) {
    for (const cpu of cpus.sort((a, b) => a.host - b.host || a.number - b.number)) {
      const note = outline.hosts.length > 1 ? outline.hosts[cpu.host] : "";
      const rows = rowsOf(cpu.track, [
        [CALLS, 1, ROW + 2],
        [STATE, 1, 6],
      ]);
      add({ key: `t${cpu.track}`, type: "track", name: `CPU ${cpu.number}`, note, cpu, ...rows });
    }
  }
  for (const { key, name, note, threads } of groups(outline)) {
    const shown = threads.filter((thread) =>
      isFound(`${name} ${note} ${thread.name} ${thread.tid ?? ""}`),
    );
    const size = folded.has(key) || threads.length > 9 ? counted(threads.length, "thread") : "";
    if (
      !shown.length ||
      !add({ key, type: "group", name, note: [note, size].filter(Boolean).join(" · ") })
    )
      continue;
    const order = (/** @type {Thread} */ thread) =>
      thread.pid === null ? -thread.events : (thread.tid ?? 0);
    for (const thread of shown.sort((a, b) => order(a) - order(b))) {
      const { track, depths } = thread;
      const most = folded.has(`t${track}`) ? 1 : Number.POSITIVE_INFINITY;
      const rows = rowsOf(track, [
        [STATE, depths[STATE], 12],
        [PAIRS, Math.min(most, depths[PAIRS]), ROW],
        [CALLS, Math.min(most, depths[CALLS]), ROW],
        [INTERLEAVED, Math.min(most, depths[INTERLEAVED]), ROW],
        [MARKS, depths[MARKS], ROW],
      ]);
      const canFold = Math.max(depths[PAIRS], depths[CALLS], depths[INTERLEAVED]) > 1;
      const [name, note] = [thread.name || "thread", String(thread.tid ?? "")];
      add({ key: `t${track}`, type: "track", name, note, thread, canFold, ...rows });
    }
  }
  return tracks;
}
