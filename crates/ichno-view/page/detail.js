// The selected event, field by field.

/** @import { Head } from "./api.js" */
import { ask, latest } from "./api.js";
import { markColour } from "./canvas.js";
import { button, find, make } from "./dom.js";
import { counted, duration, grouped, threadText } from "./format.js";
import { curve } from "./plot.js";
import { extent, state, update, watch } from "./state.js";

/** @typedef {{key: string | number, text: string, is_number: boolean, length: number,
 *   children: Field[], curve: (number | null)[] | null}} Field */

const pane = find("detail", HTMLElement);
const PLOTS = 8;
let sought = { begin: 0n, thread: -1 };
/** The last event shown. A URL names its event before that has a time. */
let shownId = -1;

/** @param {(Node | string)[]} cells */
const line = (...cells) => make("div", "field", ...cells.map((cell) => make("span", "", cell)));

/**
 * @param {Field} field
 * @param {(string | number)[]} outer
 * @returns {HTMLElement[]}
 */
function describe(field, outer) {
  const [path, name] = [
    [...outer, field.key],
    typeof field.key === "number" ? `[${field.key}]` : field.key,
  ];
  if (field.length) {
    const summary = make("summary", "field", make("span", "", name), make("span", "", field.text));
    const nested = make(
      "details",
      "",
      summary,
      ...field.children.flatMap((child) => describe(child, path)),
    );
    const left = field.length - field.children.length;
    if (left)
      nested.append(
        make("p", "dim", `and ${counted(left, "other")}; \`ichno print\` has them all`),
      );
    return field.curve
      ? [nested, curve(field.curve, Math.max(60, pane.clientWidth - 40))]
      : [nested];
  }
  const [made, key] = [line(name, field.text), JSON.stringify(path)];
  const plot = () =>
    update({
      plots: [key, ...state.plots.filter((other) => other !== key)].slice(0, PLOTS),
      scroll: 0,
    });
  if (field.is_number)
    made.append(Object.assign(button("small", plot, "Plot"), { ariaLabel: `Plot ${name}` }));
  return [made];
}

/** The commonest events, each of which filters the table. */
function census() {
  const names = [...(state.outline?.by_name ?? [])].sort((a, b) => b[1] - a[1]);
  return names.slice(0, 200).map(([name, count]) => {
    const swatch = make("i", "swatch");
    swatch.style.background = markColour(name);
    const choose = () => update({ event: name, tab: "events" });
    return button(
      "plain census",
      choose,
      swatch,
      make("span", "gap", name),
      make("span", "dim", grouped(count)),
    );
  });
}

const load = latest(
  async () => {
    const { selected, slice, outline } = state;
    const parts = slice
      ? [make("h2", "", "Selected interval"), line("duration", duration(slice[1] - slice[0]))]
      : [];
    if (selected < 0 || !outline) {
      if (outline) update({ cursor: null });
      const hint = make("p", "dim", "Select an event to see its fields, and to plot them.");
      return pane.replaceChildren(...(slice ? parts : [hint, ...census()]));
    }
    if (outline.progress !== null && selected >= outline.events) return;
    /** @type {Head & {fields: Field[][]}} */
    const { name, time, time_ns, at, thread, fields } = await ask("event", { id: selected });
    if (selected !== state.selected) return;
    const isRestored = shownId < 0 && sought.thread < 0;
    update({ cursor: BigInt(at), ...(isRestored && { row: state.row }) });
    shownId = selected;
    const [payload, context] = fields.map((scope) =>
      scope.flatMap((field) => describe(field, [name])),
    );
    pane.replaceChildren(
      make("h3", "", name),
      line("time", time),
      line("time_ns", time_ns),
      line("from start", duration(BigInt(time_ns) - extent()[0])),
      line("thread", threadText(outline.threads[thread])),
      ...parts,
      ...(payload.length ? [make("h2", "", "Fields"), ...payload] : []),
      ...(context.length ? [make("h2", "", "Context"), ...context] : []),
    );
  },
  (message) => pane.replaceChildren(make("pre", "error", message)),
);

const seek = latest(async () => {
  const { begin, thread } = sought;
  /** @type {{id: number | null}} */
  const { id } = await ask("locate", { begin, thread: thread < 0 ? null : thread });
  shownId = Math.max(0, shownId);
  update({ selected: id ?? -1 });
});

/** Selects the event at a time, on a track if it has one there.
 * @param {bigint} begin
 * @param {number} track */
export function selectAt(begin, track) {
  sought = {
    begin,
    thread: state.outline?.threads.findIndex((thread) => thread.track === track) ?? -1,
  };
  update({ track });
  seek();
}

watch(["selected", "slice", "outline", "theme"], load);
