// Where the time of an interval or a thread went, as a bar and a list.

/** @import { Place } from "./api.js" */
import { button, line, make } from "./dom.js";
import { duration, percent, rough } from "./format.js";
import { select, trackOf } from "./selection.js";
import { STATE_NAMES } from "./slices.js";

/**
 * @typedef {{text: string, state: string, total_ns: string, stack: string[] | null, longest: Place | null,
 *   meanwhile: Cause[]}} Cause
 * @typedef {{causes: Cause[], path: Place[]}} Why
 * @typedef {{states: string[], unknown: string, cpus: [number, string][]}} States
 */

/** The classes that colour the states of a thread's track. */
const STATE_COLOURS = ["running", "syscall", "runnable", "blocked", "runnable", "unknown"];
/** A cause below this part of the whole is only in the bar. */
const SMALLEST = 500n;

/** @param {{text: string, colour: string, ns: bigint, act?: () => void}[]} parts */
function bar(parts) {
  const whole = parts.reduce((sum, part) => sum + part.ns, 0n);
  const pieces = parts
    .filter((part) => part.ns)
    .map(({ text, colour, ns, act }) => {
      const piece = act ? button(colour, act) : make("span", colour);
      piece.style.flexGrow = String(Number(ns) / Number(whole));
      const title = `${text}: ${duration(ns)}`;
      return Object.assign(piece, { title, ariaLabel: title });
    });
  return make("div", "shares", ...pieces);
}

/** Shows where a cause held longest. For a wait for a CPU, that is on the thread that had the CPU.
 * @param {Cause} cause */
function follow({ longest, state }) {
  if (!longest) return;
  const thread = state === "runnable" ? (longest.other ?? longest.thread) : longest.thread;
  select([BigInt(longest.begin_ns), BigInt(longest.end_ns)], trackOf(thread));
}

/**
 * @param {Cause[]} causes
 * @param {bigint} whole
 * @returns {HTMLElement[]}
 */
function listed(causes, whole) {
  const shown = causes.filter((cause) => BigInt(cause.total_ns) * SMALLEST >= whole);
  return shown.flatMap((cause) => {
    const ns = BigInt(cause.total_ns);
    const parts = [
      make("i", `swatch ${cause.state}`),
      make("span", "gap", cause.text),
      make("span", "figure", rough(ns)),
    ];
    const made = button("plain cause", () => follow(cause), ...parts);
    made.disabled = !cause.longest;
    made.title = [`${duration(ns)}, ${percent(ns, whole)}`, ...(cause.stack ?? [])].join("\n");
    const inner = listed(cause.meanwhile, whole);
    return inner.length
      ? [made, make("div", "meanwhile", make("span", "dim", "which meanwhile was"), ...inner)]
      : [made];
  });
}

/** @param {Why} why */
export function causesOf({ causes }) {
  const parts = causes.map((cause) => ({
    text: cause.text,
    colour: cause.state,
    ns: BigInt(cause.total_ns),
    act: () => follow(cause),
  }));
  const whole = parts.reduce((sum, part) => sum + part.ns, 0n);
  return whole ? [make("h2", "", "Why"), bar(parts), ...listed(causes, whole)] : [];
}

/** @param {States} answer */
export function statesOf({ states, unknown, cpus }) {
  const times = [...states, unknown].map(BigInt);
  const whole = times.reduce((sum, ns) => sum + ns, 0n);
  const parts = times.map((ns, at) => ({
    text: STATE_NAMES[at] ?? "Unknown, or not alive",
    colour: STATE_COLOURS[at],
    ns,
  }));
  const share = (/** @type {bigint} */ ns) => `${duration(ns)}, ${percent(ns, whole)}`;
  const named = (/** @type {(typeof parts)[0]} */ { text, colour }) =>
    make("span", "", make("i", `swatch ${colour}`), text);
  return [
    line("CPU time", share(times[0] + times[1])),
    make("h2", "", "States"),
    bar(parts),
    ...parts.filter((part) => part.ns).map((part) => line(named(part), share(part.ns))),
    ...(cpus.length ? [make("h2", "", "CPUs")] : []),
    ...cpus.map(([cpu, ns]) => line(`CPU ${cpu}`, share(BigInt(ns)))),
  ];
}
