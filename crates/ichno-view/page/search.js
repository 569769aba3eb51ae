// Finding events by any text, and going to a typed time.

/** @import { Head, Pending } from "./api.js" */
/** @import { Range } from "./state.js" */
import { ask, latest } from "./api.js";
import { find, say, sayBriefly } from "./dom.js";
import { grouped } from "./format.js";
import { selectEvent } from "./selection.js";
import { fitted, jump, padded, state, update, view, watch } from "./state.js";

const box = find("search", HTMLInputElement);
const count = find("search-count", HTMLElement);
const typed = find("goto", HTMLInputElement);
const error = find("goto-error", HTMLElement);
/** The matches that the user has asked to go on by, or back. */
let steps = 0;

/** From the selected event, or else from the start of the view. */
async function start() {
  if (state.selected >= 0) return state.selected + Number(steps > 0);
  /** @type {{id: number | null}} */
  const { id } = await ask("locate", { begin: view()[0] });
  return id ?? 0;
}

const seek = latest(async () => {
  const text = state.search;
  if (!text || !steps) return say(count, text && (count.textContent ?? ""));
  const direction = Math.sign(steps);
  /** @type {{total: number, number?: number, id?: number} | Pending} */
  const answer = await ask("search", { text, id: await start(), goes_back: direction < 0 });
  if (text !== state.search) return true;
  if ("pending" in answer) {
    say(count, `Searching: ${Math.floor(100 * answer.pending)}%`);
    return true;
  }
  steps = answer.total ? steps - direction : 0;
  say(count, answer.number ? `${grouped(answer.number)} of ${grouped(answer.total)}` : "No match");
  if (answer.total) selectEvent(/** @type {Head} */ (await ask("event", { id: answer.id })), jump);
  return steps !== 0;
});

/** @param {number} direction */
function step(direction) {
  update({ search: box.value.trim() });
  steps += state.search ? direction : 0;
  seek();
}

const go = latest(
  async () => {
    /** @type {string[]} */
    const texts = await ask("time", { text: typed.value });
    const range = /** @type {Range} */ (texts.map(BigInt));
    const [time, last] = range;
    const [begin, end] = view();
    // A single time is shown at the zoom that the view has, or closer than the whole trace.
    const half = (end - begin) / (state.view ? 2n : 200n);
    say(error, "");
    if (time < last) jump({ range, view: padded(range, 20n) });
    else
      jump({
        view: fitted([time - half, time + half]),
        caret: { time, y: state.caret?.y ?? state.scroll + 32 },
      });
    find("timeline", HTMLElement).focus();
  },
  (message) => sayBriefly(error, message),
);

box.onkeydown = (event) => void (event.key === "Enter" && step(event.shiftKey ? -1 : 1));
box.oninput = () => box.value || step(0);
find("search-next", HTMLElement).onclick = () => step(1);
find("search-previous", HTMLElement).onclick = () => step(-1);
typed.onkeydown = (event) => void (event.key === "Enter" && typed.value.trim() && go());
typed.oninput = () => say(error, "");
watch(["search"], () => {
  if (box.value.trim() !== state.search) box.value = state.search;
  steps = 0;
  say(count, "");
});
