// Makes elements. Every string becomes a text node, so nothing that a user wrote is ever markup.

/** @typedef {import('../types.js').Child} Child */
/** @typedef {{[Name in keyof HTMLElementEventMap as `on${Name}`]?: (event: HTMLElementEventMap[Name]) => void}} Listeners */
// Unlike EventListener, a method's type admits the listeners of narrower events.
/** @typedef {Listeners & Record<string, string | number | boolean | undefined | EventListenerObject['handleEvent']>} Attributes */

/**
 * Spells out the characters that would hide or reorder text.
 * @param {string} text
 * @returns {string}
 */
export function visible(text) {
  return text.replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]/g,
    (c) => '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0'));
}

/**
 * Replaces an element's children. False and missing ones are left out.
 * @template {Element} T
 * @param {T} parent
 * @param {...Child} children
 * @returns {T}
 */
export function fill(parent, ...children) {
  const nodes = document.createDocumentFragment();
  /** @type {(child: Child) => void} */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) nodes.append(child instanceof Node ? child : visible(String(child)));
  };
  add(children);
  parent.replaceChildren(nodes);
  return parent;
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes A function listens for the event of its name, after "on".
 * @returns {T}
 */
function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? '' : String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes, ...children) {
  return fill(withAttributes(document.createElement(tag), attributes), children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes, ...children) {
  return fill(withAttributes(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes), children);
}

/**
 * @param {'app' | 'toast'} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`index.html has no element "${id}"`);
  return element;
}

/**
 * Has the browser save a file.
 * @param {string} name
 * @param {string} text
 * @returns {void}
 */
export function download(name, text) {
  const url = URL.createObjectURL(new Blob([text], { type: 'application/octet-stream' }));
  el('a', { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
