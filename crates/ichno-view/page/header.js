// The facts about the trace that are always in sight.

/** @import { Outline } from "./api.js" */
import { find, say } from "./dom.js";
import { counted, missingText } from "./format.js";
import { state, update, watch } from "./state.js";

/** @param {Outline} outline */
function render({ names, events, missing, progress, cpus, by_name, notes, has_ros2 }) {
  const title = names.map((name) => name.split("/").filter(Boolean).slice(-2).join("/")).join(", ");
  document.title = `${title} – ichno`;
  Object.assign(find("title", HTMLElement), { textContent: title, title: names.join("\n") });
  find("facts", HTMLElement).textContent = counted(events, "event");
  say(
    find("lost", HTMLElement),
    missingText(missing) || (notes.length ? counted(notes.length, "warning") : ""),
  );
  const reading = find("reading", HTMLLabelElement);
  reading.hidden = progress === null;
  /** @type {HTMLProgressElement} */ (reading.control).value = progress ?? 1;
  find("legend", HTMLElement).hidden = !cpus.length;
  find("tab-sched", HTMLElement).hidden = !cpus.length;
  find("tab-ros2", HTMLElement).hidden = !has_ros2;
  find("names", HTMLElement).replaceChildren(
    ...by_name.map(([name, count]) => new Option(counted(count, "event"), name)),
  );
}

find("lost", HTMLElement).onclick = () => update({ tab: "summary" });
watch(["outline"], () => state.outline && render(state.outline));
