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
  made.onclick = act;
  return made;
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
 * @param {MouseEvent} event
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
