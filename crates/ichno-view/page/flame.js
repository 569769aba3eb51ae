// The flame graph of the selected range.

/** @import { Missing, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { colour, sliceColour } from "./canvas.js";
import { button, find, make, showTip, waiting } from "./dom.js";
import { counted, duration, missingText, rough } from "./format.js";
import { state, update, watch } from "./state.js";

/** Each node has its parent, name (none for a pair), total and own time, and count.
 * @typedef {{nodes: [number | null, string | null, string, string, number][], untimed: number,
 *   left_out: number, missing: Missing}} Tree
 * @typedef {{id: number, name: string, total: bigint, own: bigint, count: number, parent?: Box,
 *   children: Box[]}} Box */

const ROW = 19;
const [body, note] = ["flame-body", "flame-note"].map((id) => find(id, HTMLElement));

/** The last box holds all threads.
 * @param {Tree} tree */
function boxes({ nodes }) {
  const pair = state.outline?.pair;
  /** @type {Box} */
  const all = { id: -1, name: "all threads", total: 0n, own: 0n, count: 0, children: [] };
  /** @type {Box[]} */
  const made = [];
  nodes.forEach(([outer, label, total, own, count], id) => {
    const [parent, name] = [
      outer === null ? all : made[outer],
      label ?? `${pair?.from} → ${pair?.to}`,
    ];
    made.push({
      id,
      name: name || "thread",
      total: BigInt(total),
      own: BigInt(own),
      count,
      parent,
      children: [],
    });
    parent.children.push(made[id]);
    if (parent === all) all.total += made[id].total;
  });
  return [...made, all];
}

/** @param {Tree} tree */
function render(tree) {
  const every = boxes(tree);
  const all = every[every.length - 1];
  const root = every[state.flame]?.total ? every[state.flame] : all;
  const caveats = [
    missingText(tree.missing) &&
      `The range has ${missingText(tree.missing)}, so these times are doubtful.`,
    tree.untimed &&
      `${counted(tree.untimed, "call")} left out, for having no end or for overlapping a loss.`,
    tree.left_out &&
      `${counted(tree.left_out, "call")} in rare stacks, counted as the caller's own time.`,
  ];
  const where = `Time in calls, in the ${state.range ? "selected range" : "whole trace"}. Click to zoom. `;
  note.replaceChildren(where, make("span", "caveat", caveats.filter(Boolean).join(" ")));
  if (!all.total)
    return body.replaceChildren(
      make("p", "empty", "No span, call or pair of events lies in this range."),
    );

  const elements = document.createDocumentFragment();
  /** @type {(box: Box, depth: number, left: number, width: number) => void} */
  const place = (box, depth, left, width) => {
    const made = button(
      "",
      () => update({ flame: box.id }),
      width > 0.012 ? `${box.name} (${rough(box.total)})` : "",
    );
    const background = box.count ? sliceColour(box.name) : colour("group");
    Object.assign(made.style, {
      top: `${depth * ROW}px`,
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      background,
    });
    const share = `${((100 * Number(box.total)) / Number(all.total)).toFixed(1)}% of all`;
    const lines = [box.name, `${duration(box.total)}, ${share}`];
    if (box.count) lines.push(`${duration(box.own)} of its own`, counted(box.count, "call"));
    made.ariaLabel = lines.join("; ");
    made.onpointermove = (event) => showTip(event, lines);
    elements.append(made);
  };
  /** @type {(box: Box, depth: number, left: number) => void} */
  const descend = (box, depth, left) => {
    const share = (/** @type {Box} */ { total }) => Number(total) / Number(root.total);
    if (share(box) < 0.001) return;
    place(box, depth, left, share(box));
    let next = left;
    for (const child of box.children.sort((a, b) => Number(b.total - a.total))) {
      descend(child, depth + 1, next);
      next += share(child);
    }
  };
  const callers = [];
  for (let box = root.parent; box; box = box.parent) callers.unshift(box);
  for (const [depth, box] of callers.entries()) place(box, depth, 0, 1);
  descend(root, callers.length, 0);
  body.replaceChildren(elements);
}

const load = latest(async () => {
  if (!state.outline || state.tab !== "flame") return;
  /** @type {Tree | Pending} */
  const answer = await ask("flame", { begin: state.range?.[0], end: state.range?.[1] });
  if ("pending" in answer) body.replaceChildren(waiting(answer.pending));
  else render(answer);
  return "pending" in answer;
});

body.onpointerleave = showTip;
watch(["range", "pair"], (changes) => "flame" in changes || update({ flame: -1 }));
watch(["outline", "tab", "range", "flame", "theme"], load);
