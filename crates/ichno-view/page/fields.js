// An event's fields, one under another.

/** @import { Head } from "./api.js" */
/** @import { Series } from "./plot.js" */
import { button, line, make } from "./dom.js";
import { counted } from "./format.js";
import { addPlot, curve } from "./plot.js";

/** @typedef {{key: string | number, text: string, is_number: boolean, length: number,
 *   children: Field[], curve: Series | null}} Field
 * @typedef {Head & {fields: Field[][]}} Detailed */

/**
 * @param {Field} field
 * @param {(string | number)[]} outer
 * @param {number} width
 * @returns {HTMLElement[]}
 */
function describe(field, outer, width) {
  const path = [...outer, field.key];
  const name = typeof field.key === "number" ? `[${field.key}]` : field.key;
  if (field.length) {
    const summary = make("summary", "field", make("span", "", name), make("span", "", field.text));
    const nested = make(
      "details",
      "",
      summary,
      ...field.children.flatMap((child) => describe(child, path, width)),
    );
    const left = field.length - field.children.length;
    if (left)
      nested.append(
        make("p", "dim", `and ${counted(left, "other")}; \`ichno print\` has them all`),
      );
    return field.curve ? [nested, curve(field.curve, field.length, width)] : [nested];
  }
  const made = line(name, field.text);
  const plot = button("small", () => addPlot(JSON.stringify(path)), "Plot");
  if (field.is_number) made.append(Object.assign(plot, { ariaLabel: `Plot ${name}` }));
  return [made];
}

/** The payload is scope 0, and the contexts are scope 1. An empty one has no heading either.
 * @param {string} heading
 * @param {Detailed | null} event
 * @param {number} scope
 * @param {number} width */
export function fields(heading, event, scope, width) {
  const all = event?.fields[scope].flatMap((field) => describe(field, [event.name], width)) ?? [];
  return all.length ? [make("h2", "", heading), ...all] : [];
}
