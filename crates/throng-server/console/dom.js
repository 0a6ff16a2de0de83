// DOM construction. A string always becomes a text node, and the Content Security Policy forbids parsing one as HTML.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children `false` and `undefined` are omitted.
 */
export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * @template {HTMLElement} Type
 * @param {string} id
 * @param {new () => Type} type
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/**
 * Sets the children of `parent`. Retained children are not reinserted, which preserves focus and selection.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function reconcileChildren(parent, children) {
  const expectedChildren = new Set(children);
  for (const child of [...parent.children]) if (!expectedChildren.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Sets a status line. A screen reader announces every write, so `text` is written only if it changed.
 * @param {HTMLElement} line
 * @param {"good" | "waiting" | "bad"} state
 * @param {string} text
 */
export function setStatus(line, state, text) {
  line.dataset.state = state;
  if (line.textContent !== text) line.textContent = text;
}

/**
 * Creates a label and a value, above a bar that is filled to `fraction`.
 * @param {Node | string} label
 * @param {string} value
 * @param {number} fraction From 0 to 1.
 */
export function createGauge(label, value, fraction) {
  const bar = createElement("div", { class: "bar" });
  bar.style.setProperty("--full", `${Math.min(fraction || 0, 1) * 100}%`);
  return createElement("div", {}, createLabeledValue(label, value), bar);
}

/**
 * Creates a row with `label` on the left and `value` on the right.
 * @param {Node | string} label
 * @param {string} value
 */
export function createLabeledValue(label, value) {
  return createElement(
    "div",
    { class: "pair" },
    createElement("span", {}, label),
    createElement("span", { class: "quiet" }, value),
  );
}
