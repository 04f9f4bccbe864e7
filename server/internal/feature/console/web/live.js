// Parts of a page that come from the gateway, and follow it.

import { Refusal, UNREACHABLE, isForbidden, isOutage, messageOf } from './api.js';
import { el, fill } from './dom.js';
import { trouble } from './widgets.js';

/** @import { Child } from './dom.js' */

/**
 * @typedef {object} Visit What a page is given.
 * @property {import('../types.js').Standing} standing The page is drawn anew when this changes.
 * @property {AbortSignal} signal Ends when the user leaves the page.
 * @property {string} name What follows the page's own name in the address.
 * @property {Record<string, string>} params The page's state, from the address.
 */

/** @typedef {{element: HTMLElement, refresh: () => Promise<void>}} Live */

// In seconds. What is refused is asked for seldom, since each refusal is an audit event.
const USUAL_PERIOD = 5;
const REFUSED_PERIOD = 30;
// A request on a connection that has gone silent may never end. The gateway's own slowest answer takes 30 s.
const LOST_AFTER = 40;

/**
 * Calls a function every few seconds, and at once when the network or the tab comes back.
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @param {() => void} run
 * @returns {void}
 */
export function every(seconds, signal, run) {
  const timer = setInterval(run, seconds * 1000);
  signal.addEventListener('abort', () => clearInterval(timer));
  addEventListener('online', run, { signal });
  document.addEventListener('visibilitychange', () => document.hidden || run(), { signal });
}

/**
 * Draws an element anew. Whatever in it has a data-key keeps its focus, its scrolling, its being open and its number of rows.
 * @param {HTMLElement} element
 * @param {Child} content
 * @returns {void}
 */
export function redraw(element, content) {
  const keyed = () => [...element.querySelectorAll('[data-key]')].filter((control) => control instanceof HTMLElement);
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const before = new Map(keyed().map((control) => [control.dataset.key,
    { open: control.hasAttribute('open'), top: control.scrollTop, rows: Number(control.dataset.rows) }]));
  fill(element, content);
  // If its control is gone, the keyboard goes on from here and not from the top of the page.
  if (focused) element.focus({ preventScroll: true });
  // Rows first, since they may have keys of their own.
  for (const more of keyed()) {
    while (!more.hidden && Number(more.dataset.rows) < (before.get(more.dataset.key)?.rows ?? 0)) more.click();
  }
  for (const control of keyed()) {
    const { open, top } = before.get(control.dataset.key) ?? {};
    if (open !== undefined) control.toggleAttribute('open', open);
    if (top) control.scrollTop = top;
    if (control.dataset.key === focused?.getAttribute('data-key')) control.focus({ preventScroll: true });
  }
}

/**
 * Shows what load returns, and draws it anew when that has changed. In an outage it shows no stale answer, and tries again by itself.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 * @param {AbortSignal} signal Stops it.
 * @param {number} [period] The seconds between loads. With Infinity it is loaded again only after an outage.
 * @returns {Live}
 */
export function live(load, draw, signal, period = USUAL_PERIOD) {
  const element = el('div', { class: 'stack', tabindex: -1, 'aria-busy': 'true' }, el('p', { class: 'empty loading' }, 'Loading…'));
  let shown = '';
  let latest = 0;
  let [pending, began, wait] = [false, 0, period];

  /**
   * @param {string} version
   * @param {() => Child} content
   * @returns {void}
   */
  function show(version, content) {
    if (version !== shown) redraw(element, content());
    [shown, element.ariaBusy] = [version, 'false'];
  }

  /** @returns {Promise<void>} */
  async function refresh() {
    const turn = ++latest;
    [pending, began] = [true, Date.now()];
    try {
      const data = await load();
      if (turn !== latest) return;
      show(JSON.stringify(data), () => draw(data));
      wait = period;
    } catch (error) {
      if (turn !== latest) return;
      show(messageOf(error), () => trouble(error));
      wait = isOutage(error) ? USUAL_PERIOD : Math.max(period, isForbidden(error) ? REFUSED_PERIOD : 0);
    }
    pending = false;
  }

  refresh();
  every(1, signal, () => {
    const waited = (Date.now() - began) / 1000;
    const lost = pending && period < Infinity && waited > LOST_AFTER;
    if (lost) show(UNREACHABLE, () => trouble(new Refusal(0, UNREACHABLE)));
    if (!document.hidden && (lost || (!pending && waited >= wait))) refresh();
  });
  return { element, refresh };
}

/** The reason with which a visit's signal ends when the same page is drawn again. */
export const REDRAWN = Symbol('redrawn');
