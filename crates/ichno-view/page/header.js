// The facts about the trace, and the choice of a pair of events.

/** @import { Outline, Pair } from "./api.js" */
import { ask } from "./api.js";
import { find, make, say } from "./dom.js";
import { counted, missingText } from "./format.js";
import { state, update, watch } from "./state.js";

const [form, error] = [find("pair", HTMLFormElement), find("pair-error", HTMLElement)];
const [from, to, matching] = ["pair-from", "pair-to", "pair-match"].map((id) =>
  find(id, HTMLInputElement),
);

/** @param {Outline} outline */
function render({ names, events, missing, progress, cpus, pair, by_name, notes, time }) {
  const title = names.map((name) => name.split("/").filter(Boolean).slice(-2).join("/")).join(", ");
  document.title = `${title} – ichno`;
  Object.assign(find("title", HTMLElement), { textContent: title, title: names.join("\n") });
  find("facts", HTMLElement).textContent = counted(events, "event") + (time ? ` from ${time}` : "");
  say(find("lost", HTMLElement), missingText(missing));
  const reading = find("reading", HTMLLabelElement);
  reading.hidden = progress === null;
  /** @type {HTMLProgressElement} */ (reading.control).value = progress ?? 1;
  find("legend", HTMLElement).hidden = !cpus.length;
  find("pair-button", HTMLElement).textContent = pair
    ? `${pair.from} → ${pair.to}`
    : "Pair events…";
  if (!form.matches(":popover-open")) {
    [from.value, to.value, matching.value] = [
      pair?.from ?? "",
      pair?.to ?? "",
      pair?.matching ?? "",
    ];
  }
  find("names", HTMLElement).replaceChildren(
    ...by_name.map(([name, count]) => new Option(counted(count, "event"), name)),
  );
  const lost =
    missingText(missing) &&
    `${missingText(missing)}. \`ichno check\` lists each place, and what would have avoided it.`;
  const all = [
    ...(lost ? [make("pre", "error", lost)] : []),
    ...notes.map(([isDamage, text]) => make("pre", isDamage ? "error" : "warning", text)),
  ];
  find("notes", HTMLElement).replaceChildren(...all);
  say(find("tab-notes", HTMLElement), all.length ? `Warnings (${all.length})` : "");
}

/** @param {Pair} pair */
async function choose(pair) {
  try {
    await ask("outline", pair);
    say(error, "");
    form.hidePopover();
    update({ pair, measure: "" });
  } catch (failure) {
    say(error, failure instanceof Error ? failure.message : String(failure));
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  choose({ from: from.value.trim(), to: to.value.trim(), matching: matching.value });
};
form.ontoggle = () => from.focus();
find("pair-clear", HTMLElement).onclick = () => choose({ from: "", to: "", matching: "" });
find("lost", HTMLElement).onclick = () => update({ tab: "notes" });
watch(["outline"], () => state.outline && render(state.outline));
