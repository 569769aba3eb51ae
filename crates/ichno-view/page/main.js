// Loads the trace's outline, and arranges the page around the parts that draw it.

/** @import { Outline } from "./api.js" */
import { ask, latest } from "./api.js";
import { forgetColours, orderColours } from "./canvas.js";
import { find, say } from "./dom.js";
import { pairText, threadText } from "./format.js";
import { onDrag } from "./gestures.js";
import { followGrowth } from "./growth.js";
import { clamp, joining, restore, state, update, watch } from "./state.js";
import { firstPicture } from "./timeline.js";
import "./header.js";
import "./overview.js";

const TABS = ["summary", "events", "latency", "flame", "sched", "ros2", "marks"];
const main = find("main", HTMLElement);
const blank = find("blank", HTMLElement);
const splitter = find("splitter", HTMLElement);
const theme = find("theme", HTMLElement);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

const load = latest(async () => {
  /** @type {Outline} */
  const outline = await ask("outline").catch((error) => {
    if (!state.outline) say(blank, "The trace could not be shown.");
    throw error;
  });
  const isReading = outline.progress !== null;
  const notes = outline.notes.map(([, text]) => `\n${text}`).join("");
  main.hidden = !outline.events;
  say(
    blank,
    outline.events
      ? ""
      : isReading
        ? "Reading the trace…"
        : `There is no event in this trace or selection.${notes}`,
  );
  const { classes, labels, pairs, interrupts, threads, functions } = outline;
  const names = threads.map((thread) => threadText(thread));
  orderColours([classes, labels, pairs.map(pairText), interrupts, names, functions].flat());
  update({ outline });
  // Drawing a part of the trace must not slow down the reading of the rest.
  if (isReading) await new Promise((done) => setTimeout(done, 150));
  return isReading;
});

const loadPanels = latest(async () => {
  await firstPicture;
  await joining(() => import("./panels.js"));
});

function arrange() {
  for (const name of TABS) {
    const isShown = name === (TABS.includes(state.tab) ? state.tab : TABS[0]);
    find(name, HTMLElement).hidden = !isShown;
    find(`tab-${name}`, HTMLElement).ariaSelected = String(isShown);
  }
  find("lower", HTMLElement).style.height = `${clamp(state.height, 5, 80)}%`;
  splitter.ariaValueNow = String(state.height);
}

/** @param {string} name */
function paint(name) {
  const isDark = name ? name === "dark" : prefersDark.matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  theme.textContent = isDark ? "Light" : "Dark";
  forgetColours();
}

/** The colours must change before anything is drawn in them.
 * @param {string} name */
function setTheme(name) {
  paint(name);
  update({ theme: name });
}

function open() {
  paint(new URLSearchParams(location.hash.slice(1)).get("theme") ?? "");
  restore();
  arrange();
}

const resize = (/** @type {number} */ height) =>
  update({ height: Math.round(clamp(height, 5, 80)) });
onDrag(splitter, () => {
  const { height } = state;
  return { move: (_, dy) => resize(height - (100 * dy) / main.clientHeight) };
});
splitter.onkeydown = ({ key }) =>
  resize(state.height + 5 * (Number(key === "ArrowUp") - Number(key === "ArrowDown")));
for (const tab of TABS) find(`tab-${tab}`, HTMLElement).onclick = () => update({ tab });
theme.onclick = () =>
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
prefersDark.onchange = () => setTheme(prefersDark.matches ? "dark" : "light");
addEventListener("popstate", open);
watch(["tab", "height"], arrange);
watch(["pairs"], load);
watch(["outline"], () => state.outline?.extent && loadPanels());
open();
load();
// The page's own questions tell of a server that has gone.
followGrowth(load).catch(() => {});
