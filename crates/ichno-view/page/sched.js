// Who had the CPUs in the selected range, and who waited for one.

/** @import { Outline, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { find, make, waiting } from "./dom.js";
import { grouped, whoText } from "./format.js";
import { grid } from "./grid.js";
import { select, trackOf } from "./selection.js";
import { clamp, extent, state, update, watch } from "./state.js";

/**
 * @typedef {{thread: number, cpu_ns: string, waited_ns: string, longest_begin_ns: string,
 *   longest_end_ns: string}} Usage
 * @typedef {{cpus: {busy_ns: string, idle_ns: string}[], threads: Usage[]}} Report
 */

const LISTED = 500;
const body = find("sched", HTMLElement);

/** A table of the busiest, whose second cells are their CPU times.
 * @param {string} title
 * @param {string[]} columns
 * @param {import("./grid.js").Line[]} lines */
function busiest(title, columns, lines) {
  const sorted = lines.toSorted((a, b) => Number(b.cells[1]) - Number(a.cells[1]));
  const part = lines.length > LISTED ? `: the busiest ${LISTED} of ${grouped(lines.length)}` : "";
  return grid(title.toLowerCase(), title + part, columns, sorted.slice(0, LISTED));
}

/** @param {Outline} outline
 * @param {Usage[]} threads */
function byThread(outline, threads) {
  const lines = threads.map(({ thread, cpu_ns, waited_ns, longest_begin_ns, longest_end_ns }) => {
    const begin = BigInt(longest_begin_ns);
    const end = BigInt(longest_end_ns);
    return {
      cells: [whoText(outline, thread), BigInt(cpu_ns), BigInt(waited_ns), end - begin],
      act: () =>
        end > begin ? select([begin, end], trackOf(thread)) : update({ track: trackOf(thread) }),
    };
  });
  return busiest("Threads", ["thread", "CPU time", "waited for a CPU", "longest wait"], lines);
}

/** @param {Outline} outline
 * @param {Usage[]} threads */
function byProcess(outline, threads) {
  /** @type {Map<string, {name: string, pid: number, ns: bigint, count: number}>} */
  const processes = new Map();
  for (const { thread, cpu_ns } of threads) {
    const { host, pid, tid, name } = outline.threads[thread];
    if (pid === null) continue;
    const process = processes.get(`${host}.${pid}`) ?? { name: "", pid, ns: 0n, count: 0 };
    if (tid === pid || !process.name) process.name = onHost(outline, `${name} ${pid}`, host);
    process.ns += BigInt(cpu_ns);
    process.count += 1;
    processes.set(`${host}.${pid}`, process);
  }
  const lines = [...processes.values()].map(({ name, pid, ns, count }) => ({
    cells: [name, ns, count],
    act: () => update({ find: String(pid), scroll: 0 }),
  }));
  return busiest("Processes", ["process", "CPU time", "threads"], lines);
}

/** @type {(outline: Outline, name: string, host: number) => string} */
const onHost = ({ runs }, name, host) => (runs.length > 1 ? `${name} on ${runs[host]}` : name);

/** @param {Outline} outline
 * @param {Report} report */
function render(outline, { cpus, threads }) {
  const [begin, end] = (state.range ?? extent()).map((time) => clamp(time, ...extent()));
  const byCpu = outline.cpus.map(({ track, number, host }) => {
    const { busy_ns, idle_ns } = cpus[(track - 1) / 2];
    const times = [BigInt(busy_ns), BigInt(idle_ns)];
    const unknown = end - begin - times[0] - times[1];
    return { cells: [onHost(outline, `CPU ${number}`, host), ...times, unknown] };
  });
  const others = [
    grid("cpus", "CPUs", ["CPU", "busy", "idle", "unknown"], byCpu),
    byProcess(outline, threads),
  ];
  body.replaceChildren(
    make("div", "halves", byThread(outline, threads), make("div", "", ...others)),
  );
}

const load = latest(
  async () => {
    if (!state.outline?.cpus.length || state.tab !== "sched") return;
    /** @type {Report | Pending} */
    const answer = await ask("sched", { begin: state.range?.[0], end: state.range?.[1] });
    if ("pending" in answer) body.replaceChildren(waiting(answer.pending));
    else render(state.outline, answer);
    return "pending" in answer;
  },
  (message) => body.replaceChildren(make("pre", "error", message)),
);

watch(["outline", "tab", "range"], load);
