// The event table. It holds only the rows in sight, so that it scrolls through any number.

/** @import { Head, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { markColour } from "./canvas.js";
import { find, isSelectingText, make, say, sayBriefly, waiting } from "./dom.js";
import { grouped, whoText } from "./format.js";
import { exporters } from "./grid.js";
import { selectEvent } from "./selection.js";
import { clamp, extent, glide, showing, state, update, view, watch } from "./state.js";

const ROW = 21;
/** The most rows that are copied or saved, and how many one question asks for. */
const SAVED = 100_000;
const PAGE = 10_000;
const [sheet, pane, table, body] = ["sheet", "columns", "table", "rows"].map((id) =>
  find(id, HTMLElement),
);
const [slider, names, condition] = ["scroll", "filter-event", "filter-where"].map((id) =>
  find(id, HTMLInputElement),
);
const [status, error] = ["row-count", "filter-error"].map((id) => find(id, HTMLElement));

/** @typedef {{total: number, first: number, rows: (Head & {fields: string})[]}} Page */
/** @type {Page} */
let page = { total: 0, first: 0, rows: [] };
/** What the next page is for: the timeline follows it, and this row of it gets selected. */
let [isLeading, wanted] = [false, -1];
let wheeled = 0;
let pageKey = "";
let shownKey = "";

const size = () => clamp(Math.floor(pane.clientHeight / ROW) - 1, 1, 200);
const lastFirst = () => Math.max(0, page.total - size());

/** @param {Node} content */
function showInstead(content) {
  const cell = make("td", "", content);
  cell.colSpan = 4;
  body.replaceChildren(make("tr", "", cell));
  status.textContent = "";
  shownKey = "";
}

/** @param {Head} row */
function select(row) {
  selectEvent(row, (changes) => glide("table", { ...changes, row: state.row }));
}

/** @param {Head} row */
const who = ({ thread, at }) => (state.outline ? whoText(state.outline, thread, BigInt(at)) : "");

/** A column never shrinks, so that it holds still while the rows scroll. */
function widen() {
  for (const head of [...table.querySelectorAll("th")].slice(0, -1)) {
    head.style.minWidth = `${head.getBoundingClientRect().width}px`;
  }
}

function render() {
  const [begin, end] = view();
  const lines = page.rows.map((row) => {
    const swatch = make("i", "swatch");
    swatch.style.background = markColour(row.name);
    const line = make(
      "tr",
      BigInt(row.at) < begin || BigInt(row.at) > end ? "outside" : "",
      make("td", "time", row.time),
      make("td", "thread", who(row)),
      make("td", "name", swatch, row.name),
      make("td", "fields", row.fields),
    );
    line.ariaCurrent = String(row.id === state.selected);
    line.onclick = () => isSelectingText(line) || select(row);
    return line;
  });
  const key = JSON.stringify([
    pageKey,
    state.selected,
    state.theme,
    lines.map((line) => line.className),
  ]);
  // New rows would lose the user's selection of their text.
  if (key !== shownKey) body.replaceChildren(...lines);
  shownKey = key;
  widen();
  slider.max = String(lastFirst());
  slider.value = String(state.row);
  status.textContent = `row ${grouped(page.first + 1)} of ${grouped(page.total)}`;
  if (!lines.length) showInstead(make("p", "empty", "No event matches the filter."));
}

/** @param {Pending} answer */
function wait({ pending }) {
  showInstead(waiting(pending));
  return true;
}

const load = latest(
  async () => {
    if (!state.outline?.extent || state.tab !== "events") return;
    const { event, where, selected, cursor } = state;
    const shown = state.view;
    let first = state.row;
    if (first < 0) {
      const [begin, end] = view();
      const id =
        selected >= 0 && cursor !== null && begin <= cursor && cursor <= end ? selected : null;
      /** @type {{row: number} | Pending} */
      const place = await ask("locate", { event, where, begin, id });
      if ("pending" in place) return wait(place);
      first = Math.max(0, place.row - (id === null ? 0 : 2));
    }
    const question = { event, where, first, count: size() };
    const key = JSON.stringify([question, state.outline.events]);
    /** @type {Page | Pending} */
    const answer = key === pageKey ? page : await ask("events", question);
    if ("pending" in answer) return wait(answer);
    [page, pageKey] = [answer, key];
    say(error, "");
    const isCurrent =
      shown === state.view &&
      event === state.event &&
      where === state.where &&
      cursor === state.cursor;
    if (isCurrent && (state.row < 0 || first > lastFirst()))
      update({ row: Math.min(first, lastFirst()) });
    if (state.row >= 0 && state.row !== first) return true;
    const [top, bottom] = [page.rows[0], page.rows.at(-1)];
    update({ listed: bottom ? [BigInt(top.at), BigInt(bottom.at)] : null });
    const chosen = page.rows[wanted - first];
    if (chosen) select(chosen);
    else if (isLeading && top) glide("table", { view: showing(BigInt(top.at)), row: state.row });
    [isLeading, wanted] = [false, -1];
    render();
  },
  (message) => {
    [page, pageKey] = [{ total: 0, first: 0, rows: [] }, ""];
    sayBriefly(error, message);
    showInstead(make("p"));
  },
);

/** @param {number} first */
function scrollTo(first) {
  isLeading = true;
  update({ row: clamp(first, 0, lastFirst()) });
  load();
}

const onWheel = (/** @type {WheelEvent} */ event) => {
  wheeled += event.deltaY / (event.deltaMode ? 1 : ROW);
  if (Math.trunc(wheeled)) scrollTo(Math.max(0, state.row) + Math.trunc(wheeled));
  wheeled %= 1;
};
sheet.addEventListener("wheel", onWheel, { passive: true });
slider.oninput = () => scrollTo(slider.valueAsNumber);
table.onkeydown = (event) => {
  /** @type {Record<string, number | undefined>} */
  const steps = {
    ArrowUp: -1,
    ArrowDown: 1,
    PageUp: -size(),
    PageDown: size(),
    Home: -page.total,
    End: page.total,
  };
  const [step, index] = [steps[event.key], page.rows.findIndex((row) => row.id === state.selected)];
  if (step === undefined) return;
  event.preventDefault();
  wanted = clamp((wanted < 0 ? page.first + index : wanted) + step, 0, page.total - 1);
  scrollTo(clamp(state.row, wanted - size() + 1, wanted));
};
const filter = () => update({ event: names.value, where: condition.value });
find("filter", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  filter();
};
for (const input of [names, condition]) input.oninput = () => input.value || filter();

/** The events of the selected range, or else of the view, that the filter leaves. */
async function savedRows() {
  const { event, where } = state;
  const [begin, end] = state.range ?? view();
  const rowAt = async (/** @type {bigint} */ time) =>
    /** @type {{row: number}} */ (await ask("locate", { event, where, begin: time })).row;
  const start = await rowAt(begin);
  const stop = end < extent()[1] ? await rowAt(end + 1n) : page.total;
  if (stop - start > SAVED) {
    const message = `That is ${grouped(stop - start)} rows, and the page saves ${grouped(SAVED)} at most; select less, or use \`ichno export --to csv\``;
    sayBriefly(error, message);
    return null;
  }
  /** @type {(string | bigint)[][]} */
  const rows = [["time", "time_ns", "thread", "event", "fields"]];
  for (let first = start; first < stop; first += PAGE) {
    /** @type {Page} */
    const part = await ask("events", { event, where, first, count: Math.min(PAGE, stop - first) });
    for (const row of part.rows)
      rows.push([row.time, BigInt(row.time_ns), who(row), row.name, row.fields]);
  }
  return rows;
}

find("filter", HTMLElement).append(exporters("events", savedRows));
new ResizeObserver(load).observe(pane);
watch(["event", "where"], () => {
  [names.value, condition.value] = [state.event, state.where];
});
// A change that names a row comes from the table itself, or from a URL.
watch(["view", "event", "where", "cursor"], (changes) => {
  const isListed = page.rows.some((row) => row.id === state.selected);
  const stays = "row" in changes || ("cursor" in changes && (isListed || state.cursor === null));
  if (!stays) update({ row: -1 });
  load();
});
watch(["outline", "tab", "row", "selected", "theme"], load);
