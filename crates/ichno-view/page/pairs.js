// The user's pairings of events, each of which has its own rows of slices.

/** @import { Pair } from "./api.js" */
import { ask, messageOf } from "./api.js";
import { sliceColour } from "./canvas.js";
import { find, icon, make, say } from "./dom.js";
import { pairText } from "./format.js";
import { NOTHING } from "./selection.js";
import { jump, state, watch } from "./state.js";

const form = find("pair", HTMLFormElement);
const error = find("pair-error", HTMLElement);
const name = find("pair-name", HTMLInputElement);
const from = find("pair-from", HTMLInputElement);
const to = find("pair-to", HTMLInputElement);
const matching = find("pair-match", HTMLInputElement);
const across = find("pair-across", HTMLInputElement);

/** Returns whether the server takes them.
 * @param {Pair[]} list */
async function choose(list) {
  const pairs = JSON.stringify(list);
  try {
    await ask("picture", { pairs, begin: 0, end: 0 });
  } catch (failure) {
    say(error, messageOf(failure));
    return false;
  }
  say(error, "");
  // A pairing is known by its number, which may now be another's.
  jump({ pairs, measure: "", stacks: "", ...(state.kind.startsWith("pair:") && NOTHING) });
  return true;
}

function render() {
  const pairs = state.outline?.pairs ?? [];
  const rows = pairs.map((pair, number) => {
    const swatch = make("i", "swatch");
    swatch.style.background = sliceColour(pairText(pair));
    const remove = icon("×", `Remove ${pairText(pair)}`, () => choose(pairs.toSpliced(number, 1)));
    return make("li", "", swatch, make("span", "gap", pairText(pair)), remove);
  });
  find("pair-list", HTMLElement).replaceChildren(...rows);
  find("pair-button", HTMLElement).textContent = pairs.length
    ? `Pairs (${pairs.length})`
    : "Pair events…";
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const pair = {
    name: name.value.trim(),
    from: from.value.trim(),
    to: to.value.trim(),
    matching: matching.value,
    across_threads: across.checked,
  };
  if (!(await choose([...(state.outline?.pairs ?? []), pair]))) return;
  form.hidePopover();
  form.reset();
};
form.ontoggle = () => from.focus();
watch(["outline", "theme"], render);
