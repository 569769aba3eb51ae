// The latency table and histogram of the selected range.

/** @import { Outline, Pending } from "./api.js" */
/** @import { Range } from "./state.js" */
import { ask, latest } from "./api.js";
import { selectAt } from "./detail.js";
import { button, find, make, waiting } from "./dom.js";
import { counted, duration, grouped } from "./format.js";
import { jump, padded, state, update, watch } from "./state.js";

/**
 * @typedef {{duration_ns: string, begin_ns: string, end_ns: string, time: string, tid: number | null}} Case
 * @typedef {{from_ns: string, to_ns: string, count: number, slowest?: Case}} Bucket
 * @typedef {"count" | "set_aside" | "across_loss" | "without_beginning" | "without_end" | "in_possible_loss"} Count
 * @typedef {"by_exception" | "by_tail_call"} Ending
 * @typedef {Record<`${string}_ns`, string | null> & Record<Count, number> & {key: string[], too_short?: boolean,
 *   mostly_probe_cost?: boolean, by_exception?: number, by_tail_call?: number,
 *   percentiles_are_exact: boolean, histogram: Bucket[], slowest: Case[]}} Group
 * @typedef {{groups: Group[], columns: string[], total: number, warnings: string[], call_cost_ns?: string}} Report
 */

/** @type {[Count | Ending, string, string][]} */
const CAVEATS = [
  ["across_loss", "interval", "set aside, for overlapping a likely loss."],
  ["without_beginning", "end", "set aside, for having no beginning in the range."],
  ["without_end", "beginning", "without an end in the range."],
  ["in_possible_loss", "interval", "kept, though overlapping a possible loss."],
  ["by_exception", "call", "left by an exception, and timed up to there."],
  ["by_tail_call", "call", "left by a tail call, whose time stops at the jump."],
];

/** What stands beside a function's name: signs for the notes, and the calls that did not return.
 * @param {Group} group */
function remarks(group) {
  if (!group.self_ns) return "";
  /** @type {[number | undefined, string][]} */
  const counts = [
    [group.by_exception, "by exception"],
    [group.by_tail_call, "by tail call"],
    [group.without_end, "without an end"],
  ];
  const endings = counts.flatMap(([count, how]) => (count ? `${grouped(count)} ${how}` : []));
  const signs = (group.too_short ? " *" : "") + (group.mostly_probe_cost ? " †" : "");
  return endings.length ? `${signs} (${endings.join(", ")})` : signs;
}

const [measure, by] = [find("measure", HTMLSelectElement), find("by", HTMLInputElement)];
const body = find("latency-body", HTMLElement);

/** @param {Outline} outline */
function offer({ pair, has_calls, has_syscalls, by_name }) {
  const periods = [...by_name].sort((a, b) => b[1] - a[1]).filter(([, count]) => count > 1);
  measure.replaceChildren(
    ...(pair ? [new Option(`${pair.from} → ${pair.to}`, "pair")] : []),
    ...(has_calls ? [new Option("Spans and functions", "calls")] : []),
    ...(has_syscalls ? [new Option("System calls", "syscalls")] : []),
    ...periods.map(([name]) => new Option(`Period of ${name}`, `period:${name}`)),
  );
  measure.value = state.measure;
  measure.selectedIndex = Math.max(0, measure.selectedIndex);
}

/** @param {Case | undefined} found */
function visit(found) {
  if (!found) return;
  /** @type {Range} */
  const slice = [BigInt(found.begin_ns), BigInt(found.end_ns)];
  const track =
    state.outline?.threads.find(({ tid, events }) => tid === found.tid && events)?.track ?? -1;
  jump({ view: padded(slice, 2n), slice, track });
  selectAt(slice[0], track);
}

/** @param {Group} group */
function cases({ histogram, slowest }) {
  const most = Math.max(...histogram.map((bucket) => bucket.count));
  const buckets = histogram.map(({ from_ns, to_ns, count, slowest }) => {
    const bar = make("i");
    bar.style.width = count ? `max(2px, ${(100 * count) / most}%)` : "0";
    const made = button(
      "plain bucket",
      () => visit(slowest),
      make("span", "dim", `≥ ${grouped(from_ns)}`),
      bar,
      grouped(count),
    );
    return Object.assign(made, {
      disabled: !slowest,
      title: `Show the slowest from ${from_ns} to ${to_ns} ns`,
    });
  });
  const listed = slowest.map((one) =>
    button(
      "plain case",
      () => visit(one),
      make("span", "", grouped(one.duration_ns)),
      make("span", "dim", one.time),
    ),
  );
  return make(
    "div",
    "cases",
    make("h2", "", "Histogram"),
    ...buckets,
    make("h2", "", "Slowest"),
    ...listed,
  );
}

/** @param {Report} report */
function render({ groups, columns, total, warnings, call_cost_ns }) {
  const figures = groups[0]?.self_ns
    ? ["p50", "p99", "max", "total", "self"]
    : ["min", "mean", "p50", "p99", "max"];
  const side = make("div", "cases");
  const rows = groups.map((group, index) => {
    const cells = figures.map((name) => {
      const [ns, isNear] = [group[`${name}_ns`], name[0] === "p" && !group.percentiles_are_exact];
      const cell = make("td", "number", ns === null ? "–" : (isNear ? "~" : "") + grouped(ns));
      return Object.assign(cell, { title: ns === null ? "" : duration(BigInt(ns)) });
    });
    const keys = group.key.map((text, at) => make("td", "", at ? text : text + remarks(group)));
    const row = make("tr", "", ...keys, make("td", "number", grouped(group.count)), ...cells);
    const choose = () => {
      for (const other of rows) other.ariaCurrent = String(other === row);
      side.replaceChildren(...cases(group).childNodes);
    };
    row.tabIndex = 0;
    row.onclick = () => {
      choose();
      update({ group: index });
      visit(group.slowest[0]);
    };
    row.onkeydown = (event) => void (event.key === "Enter" && row.click());
    if (index === (groups[state.group] ? state.group : 0)) queueMicrotask(choose);
    return row;
  });
  const heads = [
    ...columns.map((name) => make("th", "", name)),
    ...["count", ...figures].map((name) => make("th", "number", name)),
  ];
  const caveats = CAVEATS.flatMap(([key, noun, text]) => {
    const sum = groups.reduce((sum, group) => sum + (group[key] ?? 0), 0);
    return sum ? `${counted(sum, noun)} ${text}` : [];
  });
  const tooShort = groups.filter((group) => group.too_short);
  if (tooShort.length) {
    const cost = Math.max(...tooShort.map((group) => Number(group.call_cost_ns ?? call_cost_ns)));
    caveats.push(`* Most calls are too short to time: the probe took up to ${cost} ns.`);
  }
  if (groups.some((group) => group.mostly_probe_cost))
    caveats.push("† Most of its time is the cost of the probes inside it.");
  if (total > groups.length)
    caveats.push(`These are the first ${groups.length} of ${counted(total, "group")}.`);
  const near = groups.every((group) => group.percentiles_are_exact)
    ? ""
    : "; those with ~ are within 0.1%";
  const note = make("p", "dim", `Times are in nanoseconds${near}. Click to see the slowest case.`);
  const table = make(
    "table",
    "",
    make("thead", "", make("tr", "", ...heads)),
    make("tbody", "", ...rows),
  );
  const notes = [...caveats, ...warnings].map((text) => make("p", "caveat", text));
  if (groups.some((group) => group.count))
    body.replaceChildren(make("div", "", ...notes, table, note), side);
  else
    body.replaceChildren(
      make("div", "", make("p", "empty", "No interval lies wholly in this range."), ...notes),
    );
}

const load = latest(
  async () => {
    const { outline, range } = state;
    if (!outline || state.tab !== "latency") return;
    offer(outline);
    by.value = state.by;
    find("latency-range", HTMLElement).textContent = range
      ? "in the selected range"
      : "in the whole trace";
    /** @type {Report | Pending} */
    const answer = await ask("latency", {
      begin: range?.[0],
      end: range?.[1],
      measure: measure.value,
      by: state.by,
    });
    if ("pending" in answer) body.replaceChildren(waiting(answer.pending));
    else render(answer);
    return "pending" in answer;
  },
  (message) => body.replaceChildren(make("pre", "error", message)),
);

measure.onchange = () => update({ measure: measure.value, group: 0 });
by.onchange = () => update({ by: by.value, group: 0 });
watch(["outline", "tab", "range", "measure", "by"], load);
