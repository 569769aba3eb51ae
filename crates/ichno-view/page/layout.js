// Which tracks there are, in which order, and where each of their rows lies.

/** @import { Callback, Cpu, Outline, Thread } from "./api.js" */
import { compareNames, counted } from "./format.js";
import { state } from "./state.js";

export const [MARKS, STATE, PAIRS, CALLS, INTERLEAVED, SAMPLES, INTERRUPTS, CALLBACKS] = [
  0, 1, 2, 3, 4, 5, 6, 7,
];
const ROW = 18;
const HEAD = 22;
const PLOT = 84;

/**
 * @typedef {{id: string, kind: number, pairing: number, top: number, height: number}} Row
 * @typedef {{kind: number, count: number, height: number, pairing?: number}} Rows
 * @typedef {{key: string, type: "host" | "group" | "track" | "plot", name: string, note: string,
 *   number?: number, kinds?: Rows[], children?: Node[], thread?: Thread, cpu?: Cpu,
 *   callback?: Callback}} Node
 * @typedef {Node & {top: number, height: number, level: number, rows: Row[], canFold: boolean,
 *   isPinned: boolean}} Track
 */

/** @param {Thread} thread
 * @returns {Node} */
function threadNode(thread) {
  const { track, depths, pairs } = thread;
  const kinds = [
    { kind: STATE, count: depths[STATE], height: 12 },
    ...pairs.map((count, pairing) => ({ kind: PAIRS, count, height: ROW, pairing })),
    { kind: CALLS, count: depths[CALLS], height: ROW },
    { kind: INTERLEAVED, count: depths[INTERLEAVED], height: ROW },
    { kind: SAMPLES, count: depths[SAMPLES], height: 14 },
    { kind: MARKS, count: depths[MARKS], height: ROW },
  ];
  const note = String(thread.tid ?? "");
  return { key: `t${track}`, type: "track", name: thread.name, note, number: track, kinds, thread };
}

/** @param {Cpu} cpu
 * @returns {Node[]} */
function cpuNodes(cpu) {
  const { track, number, depths } = cpu;
  const common = { type: /** @type {const} */ ("track"), note: "", number: track, cpu };
  const runs = [
    { kind: CALLS, count: 1, height: ROW + 2 },
    { kind: STATE, count: 1, height: 6 },
  ];
  const interrupts = [{ kind: INTERRUPTS, count: depths[INTERRUPTS], height: 13 }];
  const nodes = [
    { ...common, key: `t${track}`, name: `CPU ${number}`, kinds: runs },
    { ...common, key: `i${track}`, name: `Interrupts ${number}`, kinds: interrupts },
  ];
  return depths[INTERRUPTS] ? nodes : nodes.slice(0, 1);
}

/**
 * @template T
 * @param {T[]} all
 * @param {(one: T) => string} keyOf
 */
function groupedBy(all, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const one of all) {
    const key = keyOf(one);
    groups.get(key)?.push(one) ?? groups.set(key, [one]);
  }
  return [...groups];
}

/** @param {Callback[]} callbacks
 * @returns {Node[]} */
function rosNodes(callbacks) {
  const kinds = [{ kind: CALLBACKS, count: 1, height: ROW }];
  return groupedBy(callbacks, ({ host, pid, node }) => `n${host}.${pid}.${node}`).map(
    ([key, own]) => ({
      key,
      type: "group",
      name: own[0].node ?? `process ${own[0].pid}`,
      note: "ROS 2 node",
      children: own.map((callback) => {
        const { track, trigger } = callback;
        return {
          key: `c${track}`,
          type: "track",
          name: trigger,
          note: "",
          number: track,
          kinds,
          callback,
        };
      }),
    }),
  );
}

/** @typedef {{name: string, id: number, events: number, cpu_time: number}} Sortable */
/** @type {Record<string, (a: Sortable, b: Sortable) => number>} */
const ORDERS = {
  events: (a, b) => b.events - a.events,
  cpu: (a, b) => b.cpu_time - a.cpu_time,
  name: (a, b) => compareNames(a.name, b.name),
  id: (a, b) => a.id - b.id,
};

/** @param {Thread[]} threads of one host
 * @returns {Node[]} */
function processNodes(threads) {
  const chosen = Object.hasOwn(ORDERS, state.sort) ? ORDERS[state.sort] : null;
  const keyOf = (/** @type {Thread} */ { host, pid, tid }) =>
    `p${host}.${pid ?? (tid === null ? "none" : "")}`;
  const processes = groupedBy(threads, keyOf).map(([key, own]) => {
    const { pid, tid } = own[0];
    const unnamed = tid === null ? "Without a thread" : "Threads";
    const main = own.findLast((thread) => thread.tid === pid) ?? own[0];
    // Unless the user chooses, a process's threads stay in the order in which they were made.
    const order = chosen ?? (pid === null ? ORDERS.events : ORDERS.id);
    const sorted = own.map((thread) => Object.assign(thread, { id: thread.tid ?? 0 })).sort(order);
    const size =
      own.length > 9 || state.folded.includes(key) ? counted(own.length, "thread") : null;
    return {
      key,
      type: /** @type {const} */ ("group"),
      name: pid === null ? unnamed : main.name || "Process",
      note: [pid, size].filter((part) => part !== null).join(" · "),
      children: sorted.map(threadNode),
      id: pid ?? 0,
      events: own.reduce((sum, thread) => sum + thread.events, 0),
      cpu_time: own.reduce((sum, thread) => sum + thread.cpu_time, 0),
    };
  });
  // A process that is only its first thread would take two lines to say one name.
  return processes.sort(chosen ?? ORDERS.events).map((process) => {
    const [{ thread }, ...others] = process.children;
    return !others.length && thread?.tid && thread.tid === thread.pid
      ? process.children[0]
      : process;
  });
}

/** Counters, and then each host's CPUs, nodes and processes.
 * @param {Outline} outline
 * @returns {Node[]} */
function tree({ runs, cpus, callbacks, threads }) {
  const drawn = threads.filter(({ depths, pairs }) => depths.some(Boolean) || pairs.some(Boolean));
  /** @type {Node[]} */
  const hosts = runs.map((name, host) => {
    const isOwn = (/** @type {{host: number}} */ one) => one.host === host;
    const own = cpus.filter(isOwn).sort((a, b) => a.number - b.number);
    /** @type {Node} */
    const group = {
      key: `cpus${host}`,
      type: "group",
      name: "CPUs",
      note: "",
      children: own.flatMap(cpuNodes),
    };
    const children = [
      group,
      ...rosNodes(callbacks.filter(isOwn)),
      ...processNodes(drawn.filter(isOwn)),
    ];
    return { key: `h${host}`, type: "host", name, note: "", children };
  });
  /** @type {Node[]} */
  const plots = state.plots.map((key) => ({ key, type: "plot", name: key, note: "" }));
  return [...plots, ...(hosts.length > 1 ? hosts : (hosts[0]?.children ?? []))];
}

/** @param {Node} node
 * @param {number} top */
function rowsOf({ key, type, number, kinds = [] }, top) {
  const most = state.folded.includes(key) ? 1 : Number.POSITIVE_INFINITY;
  /** @type {Row[]} */
  const rows = [];
  let bottom = top + 2;
  for (const { kind, count, height, pairing = 0 } of kinds) {
    for (let depth = 0; depth < Math.min(count, most); depth++) {
      rows.push({
        id: `${number}.${kind}.${depth}.${pairing}`,
        kind,
        pairing,
        top: bottom,
        height,
      });
      bottom += height;
    }
  }
  return { rows, height: type === "plot" ? PLOT : Math.max(HEAD, bottom + 2 - top) };
}

/** `shown` is from top to bottom, and begins with those that are pinned. `outer` has, for every
 * track, the keys of the groups around it.
 * @param {Outline} outline */
export function layOut(outline) {
  const [folded, hidden, pinned] = [state.folded, state.hidden, state.pinned].map(
    (keys) => new Set(keys),
  );
  const words = state.find.toLowerCase().split(/\s+/).filter(Boolean);
  /** @type {Map<string, string[]>} */
  const outer = new Map();
  /** @type {[Node, string][]} */
  const pins = [];

  /** What is left of a node and its children, each with its level.
   * @type {(node: Node, groups: Node[]) => [Node, number][]} */
  const flatten = (node, groups) => {
    if (node.children) {
      const inner = node.children.flatMap((child) => flatten(child, [...groups, node]));
      if (!inner.length || hidden.has(node.key)) return [];
      return [[node, groups.length], ...(folded.has(node.key) ? [] : inner)];
    }
    outer.set(
      node.key,
      groups.map((group) => group.key),
    );
    if (pinned.has(node.key)) pins.push([node, runsNote(groups)]);
    const isFound = () => {
      const names = [...groups, node].map(({ name, note }) => `${name} ${note}`);
      const earlier = node.thread?.names?.map(([, name]) => name) ?? [];
      const text = [...names, ...earlier].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const isShown =
      !pinned.has(node.key) &&
      !hidden.has(node.key) &&
      (!words.length || node.type === "plot" || isFound());
    return isShown ? [[node, groups.length]] : [];
  };
  const rest = tree(outline).flatMap((node) => flatten(node, []));

  /** @type {Track[]} */
  const shown = [];
  let top = 0;
  /** @type {(node: Node, level: number) => void} */
  const add = (node, level) => {
    const { rows, height } = rowsOf(node, top);
    const canFold = Boolean(node.children || node.kinds?.some(({ count }) => count > 1));
    shown.push({ ...node, top, height, level, rows, canFold, isPinned: pinned.has(node.key) });
    top += height;
  };
  for (const [node, host] of pins) add({ ...node, note: `${node.note} ${host}`.trim() }, 0);
  for (const [node, level] of rest) add(node, level);
  return { shown, outer, height: top };
}

/** A pinned track has left its host's group, and so names it.
 * @param {Node[]} groups */
function runsNote([first]) {
  return first?.type === "host" ? `on ${first.name}` : "";
}
