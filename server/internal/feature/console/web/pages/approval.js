// One request that waits for approval, and the decisions about it.

import { OWN, ask, create } from '../api.js';
import { el } from '../dom.js';
import { shortened, targetOf, userOf, when } from '../format.js';
import { TEXT_LIMIT, button, dialog, field, input } from '../forms.js';
import { touchFor } from '../webauthn.js';
import { badge, chips, facts, notice, sentence, toast } from '../widgets.js';
import { quorumOf, voteOf } from './quorum.js';

/** @import { Approval, ApprovalPhase, GrantAction } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Partial<Record<ApprovalPhase, string>>} */
const TONES = { Pending: 'warn', Approved: 'good', Used: 'good', Denied: 'bad' };
/** @type {Record<string, string>} */
const LINES = { '+': 'good', '-': 'bad' };

/**
 * @param {string} name
 * @returns {Promise<Approval>} With its details, which no list has.
 */
export function readApproval(name) {
  return ask('GET', `${OWN}approvals/${encodeURIComponent(name)}`);
}

/**
 * @param {Approval} approval
 * @returns {HTMLElement}
 */
export function approvalPhase({ status }) {
  return badge(status.phase, TONES[status.phase]);
}

/**
 * @param {Approval['spec']} spec
 * @returns {string}
 */
export function requestOf(spec) {
  const { verb, subresource, apiGroup, resource } = spec.action;
  const target = targetOf({ action: { ...spec.action, resource: apiGroup ? `${resource}.${apiGroup}` : resource } });
  return [verb, subresource && `${subresource} of`, target, 'on', spec.service ? `service ${spec.service}` : spec.cluster].filter(Boolean).join(' ');
}

/**
 * @param {Approval} approval
 * @returns {Child}
 */
function detailsOf({ metadata, status }) {
  if (status.detailsWithheld) return notice('', el('strong', {}, 'The details are not shown.'), el('p', {}, sentence(status.detailsWithheld)));
  // One element for each run of like lines, since a diff may have tens of thousands.
  const runs = status.details?.match(/(?:^\+.*\n?)+|(?:^-.*\n?)+|(?:^(?![+-])(?:.+\n?|\n))+|[^]/gm);
  return runs && el('pre', { class: 'diff', tabindex: 0, role: 'group', 'data-key': `${metadata.uid} diff`, 'aria-label': 'What the request does' },
    runs.map((run) => el('span', { class: LINES[run[0]] }, run)));
}

/**
 * @param {Approval} approval
 * @returns {Child}
 */
function terms(approval) {
  const { spec, status } = approval;
  const lacksOwner = status.phase === 'Pending' && spec.needsOwner && !status.votes?.some((vote) => vote.by === spec.user);
  return [
    facts(
      ['Request', el('strong', {}, requestOf(spec))],
      ['Credential', el('code', {}, shortened(spec.credential))],
      spec.rules && ['Deny rules', chips(spec.rules)],
      ...quorumOf(status, lacksOwner && el('div', {}, `${spec.user}, the agent’s owner, with a passkey`)),
      status.denial && ['Denied by', voteOf(status.denial)],
      [status.phase === 'Pending' || status.phase === 'Approved' ? 'Lapses' : 'Ended', when(status.expiresAt)]),
    spec.takesInput && notice('bad', el('strong', {}, 'This connection takes input.'),
      el('p', {}, 'Approving it approves whatever is then typed or sent, and not only the command that is shown.')),
    detailsOf(approval),
  ];
}

/**
 * @param {Approval} approval
 * @param {GrantAction} action
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function decide(approval, action, refresh) {
  const { metadata: { name, uid }, spec, status } = approval;
  const touches = action === 'approve' && status.passkeyRequired;
  const label = action === 'deny' ? 'Deny' : 'Approve';
  dialog({
    title: `${label} this request of ${userOf(spec)}?`, label: touches ? 'Approve with a passkey' : label, tone: action === 'deny' ? 'danger' : 'primary',
    action: async ({ comment }) => {
      const passkey = touches ? await touchFor(uid) : undefined;
      const decided = await create(`approvals/${encodeURIComponent(name)}/decision`, 'ApprovalDecision', { action, uid, comment, passkey });
      toast(decided.status.phase === 'Pending' ? 'Your approval counts. The request needs more.' : `The request is now ${decided.status.phase.toLowerCase()}.`);
      refresh();
    },
  }, terms(approval), field('Comment', input('comment', { placeholder: 'Optional', autofocus: action === 'deny' }), TEXT_LIMIT));
}

/**
 * @param {Approval} approval
 * @param {() => Promise<void>} refresh
 * @returns {HTMLElement}
 */
export function approvalCard(approval, refresh) {
  const { metadata, spec, status } = approval;
  /** @type {(action: GrantAction) => HTMLElement} */
  const control = (action) => {
    const label = action === 'deny' ? 'Deny' : 'Approve';
    return button(label, () => decide(approval, action, refresh), {
      class: action === 'deny' ? 'quiet-danger' : 'primary', 'data-key': `${metadata.uid} ${action}`, 'aria-label': `${label} ${metadata.name}`,
    });
  };
  return el('article', { class: 'card grant', 'data-name': metadata.name },
    el('header', {}, el('h3', {}, userOf(spec)), approvalPhase(approval), el('code', { class: 'muted' }, metadata.name),
      el('div', { class: 'buttons' }, status.actions?.map(control))),
    terms(approval));
}
