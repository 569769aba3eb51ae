// ROS 2's callbacks, messages and chains in the selected range.

/** @import { Case, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { find, make, waiting } from "./dom.js";
import { counted } from "./format.js";
import { grid, ns } from "./grid.js";
import { visit } from "./selection.js";
import { state, watch } from "./state.js";

/**
 * @typedef {{count: number, set_aside: number, p50_ns: string | null, p99_ns: string | null,
 *   max_ns: string | null, percentiles_are_exact: boolean, slowest: Case[]}} Times
 * @typedef {{node: string | null, pid: number | null, host?: string}} Owner
 * @typedef {Owner & Times & {trigger: string, jitter_ns: string | null, lateness: Times | null}} Callback
 * @typedef {Owner & {taken: number, guessed: number, never_taken: number, lost_in_trace: number,
 *   to_take: Times, to_callback: Times}} Subscriber
 * @typedef {{topic: string, published: number, subscribers: Subscriber[]}} Topic
 * @typedef {Times & {topics: string[], nodes: (string | null)[], guessed: number}} Chain
 * @typedef {{callbacks: Callback[], messages: Topic[], chains: Chain[], warnings: string[]}} Report
 */

const FIGURES = ["p50", "p99", "max"];
const body = find("ros2", HTMLElement);

/** @param {Owner} owner */
const nodeText = ({ node, pid, host }) => (node ?? `process ${pid}`) + (host ? ` on ${host}` : "");

/** A row whose figures follow its first cells, and which leads to its slowest case.
 * @param {(string | number)[]} first
 * @param {Times} times
 * @param {(number | bigint | null)[]} last
 * @param {string} kind */
function row(first, times, last, kind = "") {
  return {
    cells: [...first, ns(times.p50_ns), ns(times.p99_ns), ns(times.max_ns), ...last],
    isNear: (/** @type {number} */ column) =>
      !times.percentiles_are_exact && [0, 1].includes(column - first.length),
    act: () => visit(times.slowest[0], kind),
  };
}

/** @param {Report} report */
function render({ callbacks, messages, chains, warnings }) {
  const calls = callbacks.map((own) =>
    row(
      [nodeText(own), own.trigger, own.count],
      own,
      [ns(own.jitter_ns), ns(own.lateness?.max_ns)],
      "call",
    ),
  );
  const routes = messages.flatMap(({ topic, published, subscribers }) =>
    subscribers.map((own) => {
      const times = own.to_callback.count ? own.to_callback : own.to_take;
      return row([topic, nodeText(own), published, own.taken], times, [
        own.never_taken,
        own.lost_in_trace,
        own.guessed,
      ]);
    }),
  );
  const ways = chains.map((own) => {
    const steps = own.nodes.flatMap((node, at) => [node ?? "?", own.topics[at] ?? []].flat());
    return row([steps.join(" → "), own.count], own, [own.guessed]);
  });
  const aside = [...callbacks, ...chains].reduce((sum, own) => sum + own.set_aside, 0);
  const caveats = [
    ...(aside
      ? [`${counted(aside, "interval")} set aside, for a loss or a missing beginning.`]
      : []),
    ...warnings,
  ];
  body.replaceChildren(
    ...caveats.map((text) => make("p", "caveat", text)),
    grid(
      "callbacks",
      "Callbacks",
      ["node", "callback", "count", ...FIGURES, "jitter", "most late"],
      calls,
    ),
    grid("chains", "Chains", ["chain", "count", ...FIGURES, "guessed"], ways),
    grid(
      "messages",
      "Messages",
      [
        "topic",
        "subscriber",
        "published",
        "taken",
        ...FIGURES,
        "never taken",
        "lost in trace",
        "guessed",
      ],
      routes,
    ),
  );
}

const load = latest(
  async () => {
    if (!state.outline?.has_ros2 || state.tab !== "ros2") return;
    /** @type {Report | Pending} */
    const answer = await ask("ros2", { begin: state.range?.[0], end: state.range?.[1] });
    if ("pending" in answer) body.replaceChildren(waiting(answer.pending));
    else render(answer);
    return "pending" in answer;
  },
  (message) => body.replaceChildren(make("pre", "error", message)),
);

watch(["outline", "tab", "range"], load);
