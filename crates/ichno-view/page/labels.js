// The names beside the tracks, and the ways to pin, hide, sort, filter and add tracks.

/** @import { Track } from "./layout.js" */
import { ask, latest } from "./api.js";
import { button, find, icon, make, offer, say } from "./dom.js";
import { threadName } from "./format.js";
import { addPlot, plotName } from "./plot.js";
import { inSight, labels, scene } from "./scene.js";
import { NOTHING } from "./selection.js";
import { jump, state, toggled, update, view, watch } from "./state.js";

const filter = find("find", HTMLInputElement);
const order = find("sort", HTMLSelectElement);
const counters = find("counter", HTMLSelectElement);
const unhide = find("unhide", HTMLElement);

/** @type {Map<Track, HTMLElement>} */
let labelled = new Map();

/** The labels are made anew, so the focus must be handed on.
 * @param {string} key */
function fold(key) {
  update({ folded: toggled(state.folded, key) });
  [...labelled]
    .find(([track]) => track.key === key)?.[1]
    .querySelector("button")
    ?.focus();
}

/** @param {Track} track */
function label({ key, type, name, note, level, canFold, isPinned, thread, children }) {
  const [title, aside] = type === "plot" ? plotName(key) : [name, note];
  const isFolded = state.folded.includes(key);
  const arrow = button("plain fold", () => fold(key), isFolded ? "▸" : "▾");
  Object.assign(arrow, { ariaLabel: `Fold ${title}`, ariaExpanded: String(!isFolded) });
  const choose = () => jump({ ...NOTHING, track: thread?.track });
  const text = thread ? button("plain name", choose, title) : make("span", "name", title);
  const pin = () => update({ pinned: toggled(state.pinned, key) });
  const hide = () => update({ hidden: [...state.hidden, key] });
  const remove = () => update({ plots: toggled(state.plots, key) });
  const tools = make("span", "tools");
  if (!children)
    tools.append(icon(isPinned ? "↧" : "↥", `${isPinned ? "Unpin" : "Pin"} ${title}`, pin));
  if (type === "plot") tools.append(icon("×", `Remove ${title}`, remove));
  else if (!isPinned) tools.append(icon("×", `Hide ${title}`, hide));

  const head = make("div", "", canFold ? arrow : make("span", "fold"), text);
  head.style.paddingLeft = `${4 + 10 * level}px`;
  const made = make("div", `label ${type}${isPinned ? " pinned" : ""}`, head);
  if (type === "plot")
    made.append(make("div", "dim", make("span", "fold"), make("span", "name", aside)));
  else head.append(make("span", "dim note", aside));
  head.append(tools);
  const earlier = thread?.names?.map(([, name]) => name).join(", then ");
  made.title = `${earlier ?? title} ${aside}`;
  return made;
}

/** Only those in sight have elements. */
export function showLabels() {
  const shown = new Map(
    scene.tracks.filter(inSight).map((track) => [track, labelled.get(track) ?? label(track)]),
  );
  for (const [track, element] of labelled) if (!shown.has(track)) element.remove();
  for (const [{ top, height, thread }, element] of shown) {
    Object.assign(element.style, { top: `${top}px`, height: `${height}px` });
    element.ariaCurrent = String(thread?.track === state.track);
    // A thread has the name that it had at the end of the view.
    const name = element.querySelector(".name");
    const wanted = thread && threadName(thread, view()[1]);
    if (name && wanted && name.textContent !== wanted) name.textContent = wanted;
    if (!element.isConnected) labels.append(element);
  }
  labelled = shown;
}

const loadCounters = latest(async () => {
  if (state.outline?.progress !== null) return;
  /** @type {string[][]} */
  const keys = await ask("plottable");
  const options = keys.map((key) => [JSON.stringify(key), `${key[1]} of ${key[0]}`]);
  offer(counters, [["", "Add a counter…"], ...options], "");
});

filter.oninput = () => update({ find: filter.value, scroll: 0 });
order.onchange = () => update({ sort: order.value, scroll: 0 });
counters.onchange = () => {
  addPlot(counters.value);
  counters.value = "";
};
unhide.onclick = () => update({ hidden: [] });
watch(["outline"], loadCounters);
watch(["find"], () => {
  filter.value = state.find;
});
watch(["sort"], () => {
  order.value = state.sort;
});
watch(["hidden"], () =>
  say(unhide, state.hidden.length ? `Show ${state.hidden.length} hidden` : ""),
);
watch(["track"], showLabels);
