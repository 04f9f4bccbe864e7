// The page of grants: those to decide, the open ones and the ended ones.

import { create, isForbidden, list } from '../api.js';
import { el } from '../dom.js';
import { button } from '../forms.js';
import { live } from '../live.js';
import { card, chips, empty, notice, table, warnings } from '../widgets.js';
import { grantCard, phaseOf, placeOf, stepOf } from './grant.js';
import { askForGrant } from './requestform.js';

/** @import { Grant } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Grant[]} grants
 * @param {() => Promise<void>} refresh
 * @returns {Child}
 */
function draw(grants, refresh) {
  if (grants.length === 0) return card('', empty('There are no requests: none of yours, and none for you to decide.'));
  /** @type {Grant[][]} */
  const [waiting, open, ended] = [[], [], []];
  for (const grant of grants) {
    const { actions, phase } = grant.status;
    (actions?.includes('approve') ? waiting : phase === 'Pending' || phase === 'Active' ? open : ended).push(grant);
  }
  return [
    waiting.length > 0 && [el('h2', {}, 'Waiting for your decision'), waiting.map((grant) => grantCard(grant, refresh))],
    open.length > 0 && [el('h2', {}, 'Pending and active'), open.map((grant) => grantCard(grant, refresh))],
    ended.length > 0 && [el('h2', {}, 'Ended'), card('', table(['User', 'Role', 'Where', 'Reason', 'Outcome', 'History'], ended, (grant) => [
      grant.spec.user, chips([grant.spec.role]), placeOf(grant.spec), grant.spec.reason, phaseOf(grant), grant.status.steps?.map(stepOf),
    ]))],
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function requestsPage({ signal }) {
  /** @type {import('../live.js').Live} */
  const view = live(() => list('grants'), (found) => [warnings(found.warnings), draw(found.items, view.refresh)], signal);
  // Whoever may ask for nothing may still have requests to decide.
  const offer = live(() => create('grantoffers', 'GrantOffer').catch((/** @type {unknown} */ error) => (isForbidden(error) ? null : Promise.reject(error))),
    (found) => (found?.status.clusters?.length
      ? el('div', { class: 'toolbar' }, button('Request access', () => askForGrant(found.status, view.refresh), { class: 'primary' }))
      : notice('', 'There is no cluster in which you can request access.')));
  return [offer.element, view.element];
}
