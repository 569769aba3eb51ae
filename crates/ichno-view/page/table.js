// The event table. It holds only the rows in sight, so that it scrolls through any number.

/** @import { Head, Pending } from "./api.js" */
import { ask, latest } from "./api.js";
import { markColour } from "./canvas.js";
import { find, make, say, waiting } from "./dom.js";
import { grouped, threadText } from "./format.js";
import { clamp, showing, state, update, view, watch } from "./state.js";

const ROW = 21;
const [sheet, table, body] = ["sheet", "table", "rows"].map((id) => find(id, HTMLElement));
const [slider, names, condition] = ["scroll", "filter-event", "filter-where"].map((id) =>
  find(id, HTMLInputElement),
);
const [status, error] = ["row-count", "filter-error"].map((id) => find(id, HTMLElement));

/** @typedef {{total: number, first: number, rows: (Head & {fields: string})[]}} Page */
/** @type {Page} */
let page = { total: 0, first: 0, rows: [] };
/** What the next page is for: the timeline follows it, and this row of it gets selected. */
let [isLeading, wanted] = [false, -1];
let [wheeled, pageKey] = [0, ""];

const size = () => clamp(Math.floor(sheet.clientHeight / ROW) - 1, 1, 200);
const lastFirst = () => Math.max(0, page.total - size());

/** @param {Node} content */
function showInstead(content) {
  const cell = make("td", "", content);
  cell.colSpan = 4;
  body.replaceChildren(make("tr", "", cell));
  status.textContent = "";
}

/** @param {Head} row */
function select({ id, at, thread }) {
  const track = state.outline?.threads[thread]?.track ?? -1;
  const time = BigInt(at);
  update({ selected: id, cursor: time, slice: null, track, view: showing(time), row: state.row });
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
      make("td", "thread", threadText(state.outline?.threads[row.thread])),
      make("td", "name", swatch, row.name),
      make("td", "fields", row.fields),
    );
    line.ariaCurrent = String(row.id === state.selected);
    line.onclick = () => select(row);
    return line;
  });
  body.replaceChildren(...lines);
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
    else if (isLeading && top) update({ view: showing(BigInt(top.at)), row: state.row });
    [isLeading, wanted] = [false, -1];
    render();
  },
  (message) => {
    [page, pageKey] = [{ total: 0, first: 0, rows: [] }, ""];
    say(error, message);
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

new ResizeObserver(load).observe(sheet);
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
