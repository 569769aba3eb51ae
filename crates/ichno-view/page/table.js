// The event table. It holds only the rows in sight, so that it scrolls through any number.

/** @import { Head, Pending } from "./api.js" */
/** @import { Page } from "./listing.js" */
import { ask, latest, messageOf } from "./api.js";
import { markColour } from "./canvas.js";
import { find, isSelectingText, make, say, sayBriefly, waiting } from "./dom.js";
import { grouped } from "./format.js";
import { exporters } from "./grid.js";
import { rowsIn, sortedRows, who } from "./listing.js";
import { selectEvent } from "./selection.js";
import { clamp, glide, showing, state, update, view, watch } from "./state.js";

const ROW = 21;
const sheet = find("sheet", HTMLElement);
const pane = find("columns", HTMLElement);
const table = find("table", HTMLElement);
const body = find("rows", HTMLElement);
const slider = find("scroll", HTMLInputElement);
const names = find("filter-event", HTMLInputElement);
const condition = find("filter-where", HTMLInputElement);
const heads = [...table.querySelectorAll("th")];
const status = find("row-count", HTMLElement);
const error = find("filter-error", HTMLElement);

/** @type {Page} */
let page = { total: 0, first: 0, rows: [] };
/** What the next page is for: the timeline follows it, and this row of it gets selected. */
let isLeading = false;
let wanted = -1;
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

/** A column never shrinks, so that it holds still while the rows scroll. */
function widen() {
  for (const head of heads.slice(0, -1)) {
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

/** Sorted rows do not follow the view, and the view does not follow them. */
async function loadSorted() {
  const rows = await sortedRows();
  const first = clamp(state.row, 0, Math.max(0, rows.length - size()));
  page = { total: rows.length, first, rows: rows.slice(first, first + size()) };
  pageKey = JSON.stringify(page.rows.map((row) => row.id));
  say(error, "");
  update({ row: first, listed: null });
  const chosen = rows[wanted];
  isLeading = false;
  wanted = -1;
  if (chosen) select(chosen);
  render();
}

const load = latest(
  async () => {
    if (!state.outline?.extent || state.tab !== "events") return;
    if (state.order) return loadSorted();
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
    page = answer;
    pageKey = key;
    say(error, "");
    const isCurrent =
      shown === state.view &&
      event === state.event &&
      where === state.where &&
      cursor === state.cursor;
    if (isCurrent && (state.row < 0 || first > lastFirst()))
      update({ row: Math.min(first, lastFirst()) });
    if (state.row >= 0 && state.row !== first) return true;
    const top = page.rows[0];
    const bottom = page.rows.at(-1);
    update({ listed: bottom ? [BigInt(top.at), BigInt(bottom.at)] : null });
    const chosen = page.rows[wanted - first];
    if (chosen) select(chosen);
    else if (isLeading && top) glide("table", { view: showing(BigInt(top.at)), row: state.row });
    isLeading = false;
    wanted = -1;
    render();
  },
  (message) => {
    page = { total: 0, first: 0, rows: [] };
    pageKey = "";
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
  const step = steps[event.key];
  const index = page.rows.findIndex((row) => row.id === state.selected);
  if (step === undefined) return;
  event.preventDefault();
  wanted = clamp((wanted < 0 ? page.first + index : wanted) + step, 0, page.total - 1);
  scrollTo(clamp(state.row, wanted - size() + 1, wanted));
};
for (const head of heads) {
  head.onclick = () => {
    const column = head.className;
    const order = (state.order || "time") === column ? `-${column}` : column;
    update(order === "time" ? { order: "", row: -1 } : { order, row: 0 });
  };
}
const filter = () => update({ event: names.value, where: condition.value });
find("filter", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  filter();
};
for (const input of [names, condition]) input.oninput = () => input.value || filter();

/** The sorted events; or else those of the selected range or the view that the filter leaves. */
async function savedRows() {
  try {
    const rows = await (state.order ? sortedRows() : rowsIn(state.range ?? view()));
    const cells = rows.map((row) => [
      row.time,
      BigInt(row.time_ns),
      who(row),
      row.name,
      row.fields,
    ]);
    return [["time", "time_ns", "thread", "event", "fields"], ...cells];
  } catch (refusal) {
    sayBriefly(error, messageOf(refusal));
    return null;
  }
}

find("filter", HTMLElement).append(exporters("events", savedRows));
new ResizeObserver(load).observe(pane);
watch(["event", "where"], () => {
  names.value = state.event;
  condition.value = state.where;
});
// A change that names a row comes from the table itself, or from a URL.
watch(["view", "event", "where", "cursor"], (changes) => {
  const isListed = page.rows.some((row) => row.id === state.selected);
  const isFiltered = "event" in changes || "where" in changes;
  const stays =
    "row" in changes ||
    (state.order && !isFiltered) ||
    ("cursor" in changes && (isListed || state.cursor === null));
  if (!stays) update({ row: -1 });
  load();
});
watch(["order"], () => {
  for (const head of heads) {
    const order = state.order || "time";
    const direction = order.startsWith("-") ? "descending" : "ascending";
    head.ariaSort = order.replace("-", "") === head.className ? direction : null;
  }
});
watch(["outline", "tab", "row", "selected", "theme", "order", "range"], load);
