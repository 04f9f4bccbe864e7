// A list that narrows as the user types.

import { remember } from './address.js';
import { el } from './dom.js';
import { field, input } from './forms.js';
import { live, redraw } from './live.js';
import { card, empty, warnings } from './widgets.js';

/** @import { Warned } from '../types.js' */
/** @import { Child } from './dom.js' */

/**
 * @template Item
 * @typedef {object} Listing
 * @property {string} label Says what the filter looks at.
 * @property {string} none What to say of an empty list.
 * @property {(filter: string) => Promise<Warned<{items: Item[]}>>} load
 * @property {(item: Item) => (string | undefined)[]} texts An item stays if each word of the filter is a part of one of these.
 * @property {(items: Item[], refresh: () => Promise<void>) => Child} draw
 * @property {number} [period]
 */

/**
 * @template Item
 * @param {import('./live.js').Visit} visit
 * @param {Listing<Item>} listing
 * @returns {Child}
 */
export function filtered({ params, signal }, { label, none, load, texts, draw, period }) {
  let filter = params.filter ?? '';
  /** @type {Warned<{items: Item[]}> | undefined} */
  let found;

  /**
   * @param {Warned<{items: Item[]}>} all
   * @returns {Child}
   */
  function drawMatching(all) {
    const words = filter.toLowerCase().split(/\s+/);
    const matching = all.items.filter((item) => words.every((word) => texts(item).join(' ').toLowerCase().includes(word)));
    return [warnings(all.warnings), card('', matching.length > 0 ? draw(matching, view.refresh) : empty(all.items.length > 0 ? 'Nothing matches the filter.' : none))];
  }

  /** @type {import('./live.js').Live} */
  const view = live(() => load(filter).catch((/** @type {unknown} */ error) => {
    found = undefined; // Typing must not bring back a list that may be out of date.
    throw error;
  }), (all) => drawMatching(found = all), signal, period);

  /** @type {EventListener} */
  const oninput = ({ target }) => {
    if (target instanceof HTMLInputElement) filter = target.value.trim();
    remember({ filter }, 'in place');
    if (found) redraw(view.element, drawMatching(found));
  };
  return [el('div', { class: 'toolbar' }, field(label, input('filter', { value: filter, placeholder: 'Any part', oninput }))), view.element];
}
