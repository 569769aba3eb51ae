// The first screen: what is in the trace, whether it can be trusted, and where the slowest things are.

/** @import { Outline, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { find, line, make, waiting } from "./dom.js";
import { counted, duration, grouped, missingText, pairText, whoText } from "./format.js";
import { grid, ns } from "./grid.js";
import { select, trackOf } from "./selection.js";
import { extent, state, update, watch } from "./state.js";

/** @typedef {{name: string, kind: string, label: number | null, count: number, mean_ns: string,
 *   duration_ns: string, begin_ns: string, end_ns: string, thread: number}} Longest
 * @typedef {Record<"calls" | "syscalls" | "pairs" | "waits", Longest[]> & {has_unset_clocks: boolean}} Summary */

const facts = find("contents", HTMLElement);
const slowest = find("slowest", HTMLElement);
const census = find("census", HTMLElement);

/** @param {Outline} outline */
function contents({ events, by_name, time, runs, threads, cpus, callbacks }) {
  const [begin, end] = extent();
  const named = threads.filter(({ tid }) => tid !== null);
  const distinct = (/** @type {unknown[]} */ all) => new Set(all).size;
  const processes = distinct(
    named.flatMap(({ host, pid }) => (pid === null ? [] : `${host}.${pid}`)),
  );
  const parts = [
    processes && `${grouped(processes)} process${processes > 1 ? "es" : ""}`,
    named.length && counted(named.length, "thread"),
    cpus.length && counted(cpus.length, "CPU"),
    callbacks.length &&
      counted(
        distinct(callbacks.map(({ host, pid, node }) => `${host}.${pid}.${node}`)),
        "ROS 2 node",
      ),
  ];
  return [
    make("h2", "", "In this trace"),
    line("events", `${grouped(events)}, of ${counted(by_name.length, "kind")}`),
    line("time", `${duration(end - begin)}, from ${time}`),
    line(runs.length > 1 ? "hosts" : "host", runs.join(", ")),
    line("of", parts.filter(Boolean).join(", ") || "no named thread"),
  ];
}

/** @param {Outline} outline
 * @param {Summary | null} summary */
function trust({ missing, notes, progress }, summary) {
  const lost = missingText(missing);
  const doubts = [
    lost &&
      `${lost}. Red hatching shows where, and intervals across a loss are set aside. \`ichno check\` says what would have avoided it.`,
    summary?.has_unset_clocks &&
      "The hosts' clocks may differ, so times of two hosts cannot be compared. Open the trace with --sync.",
  ];
  const all = [
    ...doubts.flatMap((text) => (text ? make("p", "caveat", text) : [])),
    ...notes.map(([isDamage, text]) => make("pre", isDamage ? "error" : "warning", text)),
  ];
  const isWhole = !lost && !notes.some(([isDamage]) => isDamage);
  const verdict =
    progress === null ? "No loss is reported, and nothing is damaged." : "No loss so far.";
  return [
    make("h2", "", "Can it be trusted?"),
    ...(isWhole ? [make("p", "sound", verdict)] : []),
    ...all,
  ];
}

/** @param {Outline} outline
 * @param {Summary} summary */
function tables(outline, { pairs, calls, waits, syscalls }) {
  const row = (/** @type {Longest} */ own) => {
    const { kind, label, thread, begin_ns, end_ns } = own;
    const name = own.name || pairText(outline.pairs[Number(kind.slice("pair:".length))]);
    return {
      cells: [
        name,
        own.count,
        ns(own.mean_ns),
        ns(own.duration_ns),
        whoText(outline, thread, BigInt(end_ns)),
      ],
      act: () => select([BigInt(begin_ns), BigInt(end_ns)], trackOf(thread), kind, label ?? -1),
    };
  };
  /** @type {[string, string, Longest[]][]} */
  const all = [
    ["calls", "The slowest calls and spans", [...pairs, ...calls]],
    ["waits", "The longest wait for a CPU", waits],
    ["syscalls", "The slowest system calls", syscalls],
  ];
  const made = all.flatMap(([name, title, rows]) =>
    rows.length
      ? grid(`slowest-${name}`, title, ["name", "count", "mean", "slowest", "on"], rows.map(row))
      : [],
  );
  return made.length
    ? made
    : [make("p", "empty", "The trace has no spans or calls. Pair events… times any two events.")];
}

const load = latest(async () => {
  const { outline } = state;
  if (!outline?.extent || state.tab !== "summary") return;
  /** @type {Summary | Pending} */
  const answer = outline.progress === null ? await ask("summary") : { pending: outline.progress };
  const summary = "pending" in answer ? null : answer;
  facts.replaceChildren(...contents(outline), ...trust(outline, summary));
  slowest.replaceChildren(
    ...("pending" in answer ? [waiting(answer.pending)] : tables(outline, answer)),
  );
  const kinds = outline.by_name
    .toSorted((a, b) => b[1] - a[1])
    .map(([name, count]) => ({
      cells: [name, count],
      act: () => update({ event: name, tab: "events" }),
    }));
  census.replaceChildren(grid("events-by-name", "Events", ["name", "count"], kinds));
  return !summary && outline.progress === null;
});

watch(["outline", "tab"], load);
