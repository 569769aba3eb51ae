// The flame graph of the selected range: of calls, of samples or of waits, or what differs in them.

/** @import { Missing, Outline, Pending } from "./api.js" */
/** @import { Box, Nodes } from "./stacks.js" */
import { ask, latest } from "./api.js";
import { colour, sliceColour } from "./canvas.js";
import { button, find, make, offer, showTip, waiting } from "./dom.js";
import { counted, duration, missingText, pairText, percent, rough } from "./format.js";
import { Boxes, timeIn } from "./stacks.js";
import { extent, state, update, watch } from "./state.js";

/** @typedef {{nodes: Nodes, untimed: number, left_out: number, set_aside_ns?: string, missing: Missing}} Tree */

const ROW = 19;
/** @type {Record<string, string | undefined>} */
const NOUNS = { samples: "sample", waits: "wait" };
const body = find("flame-body", HTMLElement);
const note = find("flame-note", HTMLElement);
const stacks = find("stacks", HTMLSelectElement);
const direction = find("direction", HTMLSelectElement);
const run = find("run", HTMLSelectElement);
const against = find("against", HTMLSelectElement);
const highlight = find("highlight", HTMLInputElement);

/** @type {{trees: Tree[], boxes: Boxes, isCompared: boolean} | null} */
let shown = null;

/** @param {Outline} outline */
function offerAll({ pairs, has_calls, has_syscalls, functions, cpus, runs }) {
  const kinds = [
    ...(has_calls || has_syscalls ? [["calls", "Calls"]] : []),
    ...pairs.map((pair, number) => [`pair:${number}`, pairText(pair)]),
    ...(functions.length ? [["samples", "Samples"]] : []),
    ...(cpus.length ? [["waits", "Blocked and waiting"]] : []),
  ];
  offer(stacks, kinds.length ? kinds : [["calls", "Calls"]], state.stacks);
  offer(
    direction,
    [
      ["", "Top-down"],
      ["up", "Bottom-up"],
    ],
    state.direction,
  );
  const several = runs.length > 1 ? runs : [];
  offer(
    run,
    [["-1", "All traces"], ...several.map((name, number) => [String(number), name])],
    String(state.run),
  );
  run.hidden = !several.length;
  const kept = state.kept?.map((time) => rough(time - extent()[0])).join(" to ");
  const baselines = [["", "No comparison"], ...(kept ? [["kept", `Against ${kept}`]] : [])];
  offer(
    against,
    [...baselines, ...several.map((name, number) => [String(number), `Against ${name}`])],
    state.against,
  );
}

/** Red for more time than before, and blue for less, the stronger the greater the change.
 * @param {Box} box */
function changeColour({ total, before }) {
  const change = Number(total - before) / Math.max(Number(total), Number(before));
  const strength = Math.round(75 * Math.abs(change));
  return `color-mix(in oklab, ${colour(change > 0 ? "loss" : "accent")} ${strength}%, ${colour("group")})`;
}

/** @param {Box} box
 * @param {Box} all
 * @param {boolean} isCompared */
function describe({ name, total, own, before, count }, all, isCompared) {
  const lines = [name, `${duration(total)}, ${percent(total, all.total)} of all`];
  if (count)
    lines.push(`${duration(own)} of its own`, counted(count, NOUNS[stacks.value] ?? "call"));
  if (isCompared)
    lines.push(
      `${duration(before)} before: ${total > before ? "+" : ""}${duration(total - before)}`,
    );
  return lines;
}

/** @param {Tree} tree */
function caveats({ missing, untimed, left_out, set_aside_ns = "0" }) {
  return [
    missingText(missing) && `The range has ${missingText(missing)}, so these times are doubtful.`,
    untimed && `${counted(untimed, "call")} left out, for having no end or for overlapping a loss.`,
    left_out &&
      `${counted(left_out, NOUNS[stacks.value] ?? "call")} in rare stacks, counted as the caller's own time.`,
    set_aside_ns !== "0" &&
      `${rough(BigInt(set_aside_ns))} of waits left out, for not ending in the range or for overlapping a loss.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function render() {
  if (!shown) return;
  const { trees, boxes, isCompared } = shown;
  const all = boxes.root;
  // A box is as wide as its time on both sides together, so that what is gone shows too.
  const size = (/** @type {Box} */ { total, before }) => Number(total + before);
  const root =
    boxes.all[state.flame] && size(boxes.all[state.flame]) ? boxes.all[state.flame] : all;
  const sought = state.highlight.trim().toLowerCase();
  const isFound = (/** @type {Box} */ box) =>
    box !== all && box.name.toLowerCase().includes(sought);
  const texts = [
    `In the ${state.range ? "selected range" : "whole trace"}.`,
    stacks.value === "samples" ? "Times are estimates." : "",
    isCompared
      ? "Red took longer than before, and blue less; a box is as wide as both times together."
      : "Click to zoom.",
    sought
      ? `Matches take ${rough(timeIn(all, isFound))}, ${percent(timeIn(all, isFound), all.total)} of all.`
      : "",
  ];
  const [own, baseline] = trees.map(caveats);
  const doubts = baseline ? `${own} In the baseline: ${baseline}` : own;
  note.replaceChildren(`${texts.join(" ")} `, make("span", "caveat", doubts));
  if (!size(all))
    return body.replaceChildren(make("p", "empty", "Nothing of this kind lies in this range."));

  const elements = document.createDocumentFragment();
  /** @type {(box: Box, depth: number, left: number, width: number) => void} */
  const place = (box, depth, left, width) => {
    const change = box.total - box.before;
    const figure = isCompared
      ? `${change < 0n ? "−" : "+"}${rough(change < 0n ? -change : change)}`
      : rough(box.total);
    const className = sought ? (isFound(box) ? "found" : "faint") : "";
    const made = button(
      className,
      () => update({ flame: box.id }),
      width > 0.012 ? `${box.name} (${figure})` : "",
    );
    const plain = box.isThread ? colour("group") : sliceColour(box.name);
    const background = isCompared ? changeColour(box) : plain;
    Object.assign(made.style, {
      top: `${depth * ROW}px`,
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      background,
    });
    const lines = describe(box, all, isCompared);
    made.ariaLabel = lines.join("; ");
    made.onpointermove = (event) => showTip(event, lines);
    elements.append(made);
  };
  /** @type {(box: Box, depth: number, left: number) => void} */
  const descend = (box, depth, left) => {
    if (size(box) / size(root) < 0.001) return;
    place(box, depth, left, size(box) / size(root));
    let next = left;
    for (const child of [...box.children.values()].sort((a, b) => size(b) - size(a))) {
      descend(child, depth + 1, next);
      next += size(child) / size(root);
    }
  };
  const callers = [];
  for (let box = root.parent; box; box = box.parent) callers.unshift(box);
  for (const [depth, box] of callers.entries()) place(box, depth, 0, 1);
  descend(root, callers.length, 0);
  body.replaceChildren(elements);
}

const load = latest(
  async () => {
    const { outline, range, kept } = state;
    if (!outline || state.tab !== "flame") return;
    offerAll(outline);
    const kind = stacks.value;
    const own = run.value === "-1" ? null : run.value;
    const questions = [{ begin: range?.[0], end: range?.[1], run: own }];
    if (against.value === "kept") questions.push({ begin: kept?.[0], end: kept?.[1], run: own });
    else if (against.value)
      questions.push({ begin: undefined, end: undefined, run: against.value });
    const trees = [];
    for (const question of questions) {
      /** @type {Tree | Pending} */
      const answer = await ask("flame", { ...question, kind });
      if ("pending" in answer) {
        body.replaceChildren(waiting(answer.pending));
        return true;
      }
      trees.push(answer);
    }
    const boxes = new Boxes();
    const unnamed = stacks.selectedOptions[0].text;
    for (const [side, { nodes }] of trees.entries()) {
      boxes[direction.value ? "addUpward" : "addDownward"](
        nodes,
        side ? "before" : "total",
        unnamed,
      );
    }
    shown = { trees, boxes, isCompared: trees.length > 1 };
    render();
  },
  (message) => body.replaceChildren(make("pre", "error", message)),
);

stacks.onchange = () => update({ stacks: stacks.value });
direction.onchange = () => update({ direction: direction.value });
run.onchange = () => update({ run: Number(run.value) });
against.onchange = () => update({ against: against.value });
highlight.oninput = () => update({ highlight: highlight.value });
find("keep", HTMLElement).onclick = () =>
  update({ kept: state.range ?? extent(), against: "kept" });
body.onpointerleave = showTip;
watch(["range", "pairs", "stacks", "direction", "run", "against", "kept"], (changes) => {
  if (!("flame" in changes)) update({ flame: -1 });
  load();
});
watch(["outline", "tab"], load);
watch(["flame", "theme", "highlight"], () => {
  if (highlight.value !== state.highlight) highlight.value = state.highlight;
  render();
});
