// Questions to the server, and the shapes of its answers. Times arrive as text.

import { find, say } from "./dom.js";
import { state } from "./state.js";

/**
 * @typedef {{events: string, packets: string, damage: number, unprobed?: number,
 *   is_bound: boolean}} Missing
 * @typedef {{name: string, from: string, to: string, matching: string, across_threads: boolean}} Pair
 * @typedef {{track: number, depths: number[], pairs: number[], name: string, names?: string[][],
 *   host: number, tid: number | null, pid: number | null, events: number, cpu_time: number,
 *   traces: number[]}} Thread
 * @typedef {{track: number, depths: number[], host: number, number: number, streams: number[]}} Cpu
 * @typedef {{track: number, label: number, node: string | null, trigger: string, host: number,
 *   pid: number | null}} Callback
 * @typedef {{progress: number | null, names: string[], extent: string[] | null, time: string | null,
 *   events: number, missing: Missing, notes: [boolean, string][], hosts: string[], runs: string[],
 *   threads: Thread[], cpus: Cpu[], callbacks: Callback[], labels: string[], classes: string[],
 *   functions: string[], interrupts: string[], by_name: [string, number][], has_calls: boolean,
 *   has_syscalls: boolean, has_ros2: boolean, pairs: Pair[]}} Outline
 * @typedef {{duration_ns: string, begin_ns: string, end_ns: string, time: string, tid: number | null,
 *   host?: string}} Case
 * @typedef {{thread: number, state: string, other: number | null, begin_ns: string, end_ns: string}} Place
 * @typedef {{stream: number, trace: number, tid: number | null, pid?: number,
 *   gaps: [number[], Missing][]}} StreamLosses
 * @typedef {{time: string, rows: number[][], times: number[][], losses: StreamLosses[],
 *   missing: Missing}} Picture
 * @typedef {{id: number, at: string, time_ns: string, time: string, thread: number, name: string}} Head
 * @typedef {{pending: number}} Pending
 */

/** The server has understood the question, and says what is wrong with it. */
export class Refusal extends Error {}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string | number | bigint | boolean | null | undefined>} question
 * @returns {Promise<T>}
 */
export async function ask(route, question = {}) {
  const given = Object.entries({ pairs: state.pairs || null, ...question }).filter(
    ([, value]) => (value ?? null) !== null,
  );
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const response = await fetch(`${route}?${query}`).catch(() => {
    throw new Error(
      "ichno does not answer. If it has stopped, run `ichno view` again and open its new URL.",
    );
  });
  if (response.ok) return response.json();
  throw new (response.status === 400 ? Refusal : Error)(await response.text());
}

const failure = find("failure", HTMLElement);
let running = 0;

/**
 * Returns a trigger for `task`. Triggers during a run make one more run, so that a fast hand never
 * queues questions. The task returns true to be run again.
 * @param {() => Promise<unknown>} task
 * @param {(message: string) => void} [refused] shows a refusal in its own place
 */
export function latest(task, refused) {
  let isRunning = false;
  let isDue = false;
  let hasFailed = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    running += 1;
    document.body.ariaBusy = "true";
    while (isDue) {
      isDue = false;
      try {
        isDue = (await task()) === true || isDue;
        if (hasFailed) say(failure, "");
        hasFailed = false;
      } catch (error) {
        const message = messageOf(error);
        hasFailed = !(refused && error instanceof Refusal);
        if (hasFailed) say(failure, message);
        else refused?.(message);
      }
    }
    isRunning = false;
    running -= 1;
    document.body.ariaBusy = String(running > 0);
  };
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
