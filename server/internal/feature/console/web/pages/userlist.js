// A list that can be narrowed to one user's part.

import { el } from '../dom.js';
import { field, form, input, submit } from '../forms.js';
import { live } from '../live.js';
import { card, empty, warnings } from '../widgets.js';

/** @import { Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @template Item
 * @param {(user: string) => Promise<Warned<{items: Item[]}>>} load
 * @param {string} none What to say of an empty list.
 * @param {(items: Item[], refresh: () => Promise<void>) => Child} draw
 * @param {AbortSignal} [signal] Keeps it current until this ends.
 * @returns {Child}
 */
export function userList(load, none, draw, signal) {
  let user = '';
  /** @type {import('../live.js').Live} */
  const view = live(() => load(user),
    (found) => [warnings(found.warnings), card('', found.items.length > 0 ? draw(found.items, view.refresh) : empty(none))], signal);
  const filter = form((values) => {
    user = values.user;
    return view.refresh();
  }, el('div', { class: 'toolbar' }, field('User', input('user', { placeholder: 'Everyone' })), submit('Show', '')));
  return [filter, view.element];
}
