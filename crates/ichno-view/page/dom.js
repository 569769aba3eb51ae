// Elements. Text only ever enters the page as text nodes.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {() => void} act
 * @param {(Node | string)[]} children
 */
export function button(className, act, ...children) {
  const made = make("button", className, ...children);
  made.type = "button";
  made.onclick = () => isSelectingText(made) || act();
  return made;
}

/** A drag over text ends with a click, which is then not meant as one.
 * @param {Node} element */
export function isSelectingText(element) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(element, true));
}

/** A button that is only a sign, with its meaning for tooltips and screen readers.
 * @param {string} sign
 * @param {string} meaning
 * @param {() => void} act */
export function icon(sign, meaning, act) {
  return Object.assign(button("plain icon", act, sign), { title: meaning, ariaLabel: meaning });
}

/** A name and its values.
 * @param {(Node | string)[]} cells */
export function line(...cells) {
  return make("div", "field", ...cells.map((cell) => make("span", "", cell)));
}

/** Gives a list these options, unless it has them: new ones would close it under the user's hand.
 * @param {HTMLSelectElement} list
 * @param {string[][]} options each is a value and its text
 * @param {string} chosen */
export function offer(list, options, chosen) {
  const has = [...list.options].map(({ value, text }) => [value, text]);
  if (JSON.stringify(has) !== JSON.stringify(options))
    list.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  list.selectedIndex = Math.max(
    0,
    options.findIndex(([value]) => value === chosen),
  );
}

/** Shows the gist of an error on one line, and all of it in the tooltip.
 * @param {HTMLElement} element
 * @param {string} message */
export function sayBriefly(element, message) {
  const isExcerpt = (/** @type {string} */ text) => /^\s*(-->|\d*\s*\|)/.test(text);
  const lines = message.split("\n").filter((text) => text.trim() && !isExcerpt(text));
  say(element, lines.map((text) => text.replace(/^\s*(error: |= )?/, "")).join("; "));
  element.title = message;
}

/** Hides the element while there is nothing to say.
 * @param {HTMLElement} element
 * @param {string} text */
export function say(element, text) {
  element.textContent = text;
  element.hidden = !text;
}

/** @param {number} share */
export function waiting(share) {
  const bar = make("progress");
  bar.value = share;
  return make("p", "empty", "Reading ", bar);
}

const tip = find("tip", HTMLElement);

/**
 * @param {{clientX: number, clientY: number}} event
 * @param {string[]} lines
 */
export function showTip(event, lines = []) {
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines.map((line) => make("div", "", line)));
  tip.style.left = "0";
  const left = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8);
  const below = event.clientY + 16;
  const top = below + tip.offsetHeight < innerHeight ? below : below - 24 - tip.offsetHeight;
  Object.assign(tip.style, { left: `${left}px`, top: `${top}px` });
}
