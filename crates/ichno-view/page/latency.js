// The latency table of the selected range, with one group's heat map, histogram and slowest cases.

/** @import { Case, Outline, Pending } from "./api.js" */
/** @import { Heat } from "./heat.js" */
import { ask, latest } from "./api.js";
import { button, find, make, offer, sayBriefly, waiting } from "./dom.js";
import { counted, duration, grouped, pairText, rough } from "./format.js";
import { grid, ns } from "./grid.js";
import { heatMap } from "./heat.js";
import { visit } from "./selection.js";
import { state, update, watch } from "./state.js";

/**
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

const measure = find("measure", HTMLSelectElement);
const by = find("by", HTMLInputElement);
const body = find("latency-body", HTMLElement);
const side = find("cases", HTMLElement);
const error = find("by-error", HTMLElement);
/** @type {Group[]} */
let groups = [];

/** @param {Outline} outline */
function measures({ pairs, has_calls, has_syscalls, by_name }) {
  const periods = by_name.toSorted((a, b) => b[1] - a[1]).filter(([, count]) => count > 1);
  return [
    ...pairs.map((pair, number) => [`pair:${number}`, pairText(pair)]),
    ...(has_calls ? [["calls", "Spans and functions"]] : []),
    ...(has_syscalls ? [["syscalls", "System calls"]] : []),
    ...periods.map(([name]) => [`period:${name}`, `Period of ${name}`]),
  ];
}

function question() {
  return { begin: state.range?.[0], end: state.range?.[1], kind: measure.value, by: state.by };
}

/** @param {Group} group
 * @param {Case | undefined} found */
function show(group, found) {
  if (group.self_ns) visit(found, "call", state.outline?.labels.indexOf(group.key[0]));
  else visit(found, measure.value.startsWith("pair:") ? measure.value : "");
}

/** @param {Group} group */
function cases(group) {
  const most = Math.max(...group.histogram.map((bucket) => bucket.count));
  const buckets = group.histogram.map(({ from_ns, to_ns, count, slowest }) => {
    const bar = make("i");
    bar.style.width = count ? `max(2px, ${(100 * count) / most}%)` : "0";
    const least = make("span", "dim", `≥ ${rough(BigInt(from_ns))}`);
    const made = button("plain bucket", () => show(group, slowest), least, bar, grouped(count));
    return Object.assign(made, {
      disabled: !slowest,
      title: `Show the slowest from ${from_ns} to ${to_ns} ns`,
    });
  });
  const listed = group.slowest.map((one) => {
    const time = make("span", "dim", one.time + (one.host ? ` on ${one.host}` : ""));
    return button(
      "plain case",
      () => show(group, one),
      make("span", "", duration(BigInt(one.duration_ns))),
      time,
    );
  });
  return [make("h2", "", "Histogram"), ...buckets, make("h2", "", "Slowest"), ...listed];
}

const loadCases = latest(
  async () => {
    const number = groups[state.group] ? state.group : 0;
    const group = groups[number];
    side.hidden = !group?.count;
    if (side.hidden || state.tab !== "latency") return;
    /** @type {Heat | Pending} */
    const heat = await ask("heat", { ...question(), group: number });
    if ("pending" in heat) return true;
    const map = heatMap(heat, side.clientWidth - 24, (found) => show(group, found));
    side.replaceChildren(
      make("h2", "", `${group.key.join(", ") || "Durations"} over time`),
      map,
      ...cases(group),
    );
  },
  () => {},
);

/** @param {Report} report */
function caveats({ groups, total, warnings, call_cost_ns }) {
  const all = CAVEATS.flatMap(([key, noun, text]) => {
    const sum = groups.reduce((sum, group) => sum + (group[key] ?? 0), 0);
    return sum ? `${counted(sum, noun)} ${text}` : [];
  });
  const tooShort = groups.filter((group) => group.too_short);
  if (tooShort.length) {
    const cost = Math.max(...tooShort.map((group) => Number(group.call_cost_ns ?? call_cost_ns)));
    all.push(`* Most calls are too short to time: the probe took up to ${cost} ns.`);
  }
  if (groups.some((group) => group.mostly_probe_cost))
    all.push("† Most of its time is the cost of the probes inside it.");
  if (total > groups.length)
    all.push(`These are the first ${groups.length} of ${counted(total, "group")}.`);
  return [...all, ...warnings].map((text) => make("p", "caveat", text));
}

/** @param {Report} report */
function render(report) {
  groups = report.groups;
  const figures = groups[0]?.self_ns
    ? ["p50", "p99", "max", "total", "self"]
    : ["min", "mean", "p50", "p99", "max"];
  const columns = [...report.columns, "count", ...figures];
  const lines = groups.map((group, number) => ({
    cells: [
      ...group.key.map((text, at) => (at ? text : text + remarks(group))),
      group.count,
      ...figures.map((name) => ns(group[`${name}_ns`])),
    ],
    isNear: (/** @type {number} */ column) =>
      /^p\d/.test(columns[column]) && !group.percentiles_are_exact,
    isCurrent: number === (groups[state.group] ? state.group : 0),
    act: () => {
      update({ group: number });
      show(group, group.slowest[0]);
    },
  }));
  const title = state.range ? "In the selected range" : "In the whole trace";
  const table = groups.some((group) => group.count)
    ? grid("latency", title, columns, lines)
    : make("p", "empty", "No interval lies wholly in this range.");
  body.replaceChildren(table, ...caveats(report));
  loadCases();
}

const load = latest(
  async () => {
    if (!state.outline || state.tab !== "latency") return;
    offer(measure, measures(state.outline), state.measure);
    /** @type {Report | Pending} */
    const answer = await ask("latency", question());
    sayBriefly(error, "");
    if ("pending" in answer) body.replaceChildren(waiting(answer.pending));
    else render(answer);
    return "pending" in answer;
  },
  (message) => {
    sayBriefly(error, message);
    body.replaceChildren();
    side.hidden = true;
  },
);

measure.onchange = () => update({ measure: measure.value, group: 0 });
by.onchange = () => update({ by: by.value, group: 0 });
// Only a change of the state may replace what the user is typing.
watch(["by"], () => {
  by.value = state.by;
});
watch(["outline", "tab", "range", "measure", "by"], load);
watch(["group", "theme"], loadCases);
new ResizeObserver(loadCases).observe(side);
