// The page of grants and of single requests that wait for approval: those to decide, the open ones and the ended ones.

import { create, ifForbidden, list } from '../api.js';
import { el } from '../dom.js';
import { userOf, when } from '../format.js';
import { button } from '../forms.js';
import { live } from '../live.js';
import { card, chips, empty, notice, table, warnings } from '../widgets.js';
import { approvalCard, approvalPhase, readApproval, requestOf } from './approval.js';
import { grantCard, phaseOf, placeOf, stepOf } from './grant.js';
import { voteOf } from './quorum.js';
import { askForGrant, mayAsk } from './requestform.js';

/** @import { Approval, Grant } from '../../types.js' */
/** @import { Child } from '../dom.js' */
/** @typedef {{grants: Grant[], approvals: Approval[], warnings: string[]}} Requests */

// Each approval that is shown whole takes a request of its own.
const SHOWN_WHOLE = 20;

/**
 * @param {Grant | Approval} request
 * @returns {'waiting' | 'open' | 'ended'}
 */
function sectionOf({ status }) {
  if (status.actions?.includes('approve')) return 'waiting';
  return ['Pending', 'Active', 'Approved'].includes(status.phase) ? 'open' : 'ended';
}

/**
 * @param {string} name Only this request, unless it is empty.
 * @returns {Promise<Requests>}
 */
async function load(name) {
  /** @type {{items: never[], warnings: string[]}} */
  const none = { items: [], warnings: [] };
  const [grants, { items }] = await Promise.all([
    list('grants', 'metadata.name', name).catch(ifForbidden(none)), list('approvals', 'metadata.name', name).catch(ifForbidden(none)),
  ]);
  const whole = [...items.filter((a) => sectionOf(a) === 'waiting'), ...items.filter((a) => sectionOf(a) === 'open' || (name && sectionOf(a) === 'ended'))];
  const approvals = await Promise.all(whole.slice(0, SHOWN_WHOLE).map((approval) => readApproval(approval.metadata.name)));
  const more = whole.length > SHOWN_WHOLE ? [`${whole.length - SHOWN_WHOLE} more requests are open; they show as these are decided`] : [];
  return { grants: grants.items, approvals: [...approvals, ...items.filter((a) => !whole.includes(a))], warnings: [...grants.warnings, ...more] };
}

/**
 * @param {Requests} requests
 * @param {() => Promise<void>} refresh
 * @returns {Child}
 */
function draw({ grants, approvals }, refresh) {
  if (grants.length + approvals.length === 0) return card('', empty('There are no requests: none of yours, and none for you to decide.'));
  /** @type {(section: string, title: string) => Child} */
  const cards = (section, title) => {
    const all = [
      ...approvals.filter((a) => sectionOf(a) === section).map((approval) => approvalCard(approval, refresh)),
      ...grants.filter((g) => sectionOf(g) === section).map((grant) => grantCard(grant, refresh)),
    ];
    return all.length > 0 && [el('h2', {}, title), all];
  };
  const [endedGrants, endedApprovals] = [grants.filter((g) => sectionOf(g) === 'ended'), approvals.filter((a) => sectionOf(a) === 'ended')];
  return [
    cards('waiting', 'Waiting for your decision'), cards('open', 'Pending and active'),
    endedGrants.length + endedApprovals.length > 0 && el('h2', {}, 'Ended'),
    endedGrants.length > 0 && card('', table(['User', 'Role', 'Where', 'Reason', 'Outcome', 'History'], endedGrants, (grant) => [
      grant.spec.user, chips([grant.spec.role]), placeOf(grant.spec), grant.spec.reason, phaseOf(grant), grant.status.steps?.map(stepOf),
    ])),
    endedApprovals.length > 0 && card('', table(['User', 'Request', 'Outcome', 'Decided by', 'Ended'], endedApprovals, (approval) => [
      userOf(approval.spec), el('a', { href: `#/requests/${approval.metadata.name}` }, requestOf(approval.spec)), approvalPhase(approval),
      approval.status.denial ? voteOf(approval.status.denial) : approval.status.votes?.map(voteOf), when(approval.status.expiresAt),
    ])),
  ];
}

/**
 * @param {Requests} requests
 * @param {() => Promise<void>} refresh
 * @returns {Child}
 */
function drawOne(requests, refresh) {
  if (requests.approvals.length > 0) return approvalCard(requests.approvals[0], refresh);
  return requests.grants.length > 0 ? draw(requests, refresh) : card('', empty('There is no such request that you may see. It may have been decided.'));
}

/**
 * @param {import('../live.js').Visit} visit Its name is that of the one request to show, if any.
 * @returns {Child}
 */
export function requestsPage({ standing, signal, name }) {
  /** @type {import('../live.js').Live} */
  const view = live(() => load(name), (found) => [warnings(found.warnings), (name ? drawOne : draw)(found, view.refresh)], signal);
  if (name) return [el('p', {}, el('a', { href: '#/requests' }, 'All requests')), view.element];
  // Whoever may ask for nothing may still have requests to decide.
  if (!mayAsk(standing)) {
    const why = standing.ownsTokens ? 'The credential that you signed in with may not ask for a role.' : `Only a User of the gateway can ask for a role, and ${standing.user} is none.`;
    return [notice('', why), view.element];
  }
  const offer = live(() => create('grantoffers', 'GrantOffer').catch(ifForbidden(null)),
    (found) => (found?.status.clusters?.length
      ? el('div', { class: 'toolbar' }, button('Request access', () => askForGrant(found.status, view.refresh), { class: 'primary', 'data-key': 'ask' }))
      : notice('', 'There is no cluster in which you can request access.')), signal, 15);
  return [offer.element, view.element];
}
