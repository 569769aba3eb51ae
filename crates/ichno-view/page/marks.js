// The user's marks, each with a note. They are kept in the URL.

/** @import { Pen, Scale } from "./canvas.js" */
import { colour, fill, write } from "./canvas.js";
import { button, find, icon, make } from "./dom.js";
import { duration } from "./format.js";
import { extent, fitted, jump, state, update, view, watch } from "./state.js";

const list = find("mark-list", HTMLElement);

/** In the order of the state's, without those that a mistyped URL gives. */
function marks() {
  const parsed = state.marks.map((mark) => /^(-?\d{1,19}) (.*)$/s.exec(mark));
  return parsed.flatMap((found, index) =>
    found ? [{ index, time: BigInt(found[1]), note: found[2] }] : [],
  );
}

/** At the keyboard's pointer, at the selection, or else in the middle of the view. */
export function addMark() {
  const [begin, end] = view();
  const time = state.caret?.time ?? state.slice?.[0] ?? state.cursor ?? (begin + end) / 2n;
  update({ marks: [...state.marks, `${time} `], tab: "marks" });
  document.getElementById(`mark-${state.marks.length - 1}`)?.focus();
}

/**
 * @param {Pen} pen
 * @param {Scale} scale
 * @param {number} height
 * @param {boolean} hasNotes
 */
export function drawMarks(pen, scale, height, hasNotes) {
  for (const { time, note } of marks()) {
    const x = Math.round(scale.x(time));
    if (x < 0 || x > scale.width) continue;
    fill(pen, "mark", x, 0, 1, height);
    if (!hasNotes) continue;
    const width = Math.min(200, pen.measureText(note).width + 9);
    const left = x + width > scale.width ? x - width : x;
    fill(pen, "mark", left, 1, width, 15);
    pen.fillStyle = colour("back");
    write(pen, note, left + 4, 9, Math.max(18, width - 6));
  }
}

function render() {
  const sorted = marks().sort((a, b) => Number(a.time - b.time));
  const rows = sorted.map(({ index, time, note }, place) => {
    const show = () => {
      const [begin, end] = view();
      const half = (end - begin) / 2n;
      jump({ view: fitted([time - half, time + half]) });
    };
    const input = Object.assign(make("input", "gap"), {
      id: `mark-${index}`,
      value: note,
      placeholder: "Note",
      ariaLabel: "Note",
    });
    input.oninput = () => update({ marks: state.marks.with(index, `${time} ${input.value}`) });
    input.onkeydown = ({ key }) => void (key === "Enter" && input.blur());
    const since = place ? `+${duration(time - sorted[place - 1].time)}` : "";
    const remove = icon("×", "Remove this mark", () =>
      jump({ marks: state.marks.toSpliced(index, 1) }),
    );
    return make(
      "div",
      "bar",
      button("", show, duration(time - extent()[0])),
      make("span", "dim", since),
      input,
      remove,
    );
  });
  list.replaceChildren(...rows);
}

find("mark-add", HTMLElement).onclick = addMark;
watch(["marks", "outline"], () => {
  const isTyping =
    document.activeElement instanceof HTMLInputElement && list.contains(document.activeElement);
  if (!isTyping) render();
});
