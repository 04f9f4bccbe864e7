// Parts of a page that come from the gateway.

import { isForbidden, messageOf } from './api.js';
import { el, fill } from './dom.js';
import { trouble } from './widgets.js';

/** @import { Child } from './dom.js' */

/**
 * @typedef {object} Visit What a page is given.
 * @property {import('../types.js').Standing} standing
 * @property {AbortSignal} signal Ends when the user leaves the page.
 * @property {string} name What follows the page's own name in the URL.
 */

/** @typedef {{element: HTMLElement, refresh: () => Promise<void>}} Live */

const EVERY = 5000;

/**
 * Shows what load returns. It is drawn anew only when it has changed, and an element with a
 * data-key keeps its focus, its scrolling and its being open.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 * @param {AbortSignal} [signal] If given, it is loaded again every few seconds until this ends.
 * @returns {Live}
 */
export function live(load, draw, signal) {
  const element = el('div', { class: 'stack', tabindex: -1, 'aria-busy': 'true' }, el('p', { class: 'empty loading' }, 'Loading…'));
  let shown = '';
  let latest = 0;
  let pending = 0;
  let forbidden = false;
  const keyed = () => [...element.querySelectorAll('[data-key]')].filter((control) => control instanceof HTMLElement);

  /**
   * @param {string} version
   * @param {() => Child} content
   * @returns {void}
   */
  function show(version, content) {
    if (version === shown) return;
    const focused = element.contains(document.activeElement) ? document.activeElement : null;
    const before = new Map(keyed().map((control) => [control.dataset.key, { open: control.hasAttribute('open'), top: control.scrollTop }]));
    fill(element, content()).ariaBusy = 'false';
    shown = version;
    // If its control is gone, the keyboard goes on from here and not from the top of the page.
    if (focused) element.focus({ preventScroll: true });
    for (const control of keyed()) {
      const { open, top } = before.get(control.dataset.key) ?? {};
      if (open !== undefined) control.toggleAttribute('open', open);
      if (top) control.scrollTop = top;
      if (control.dataset.key === focused?.getAttribute('data-key')) control.focus({ preventScroll: true });
    }
  }

  /** @returns {Promise<void>} */
  async function refresh() {
    const turn = ++latest;
    pending++;
    try {
      const data = await load();
      if (turn === latest) show(JSON.stringify(data), () => draw(data));
      forbidden = false;
    } catch (error) {
      if (turn === latest) show(messageOf(error), () => trouble(error));
      forbidden = isForbidden(error);
    }
    pending--;
  }

  refresh();
  if (signal) {
    // Asking again after a refusal would only fill the audit log.
    const timer = setInterval(() => document.hidden || forbidden || pending > 0 || refresh(), EVERY);
    signal.addEventListener('abort', () => clearInterval(timer));
  }
  return { element, refresh };
}
