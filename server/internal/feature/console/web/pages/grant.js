// One grant, and the decisions about it.

import { create } from '../api.js';
import { el } from '../dom.js';
import { secondsOf, span, when } from '../format.js';
import { TEXT_LIMIT, button, checkbox, dialog, field, input, tell } from '../forms.js';
import { rulesTable } from '../rules.js';
import { touchFor } from '../webauthn.js';
import { badge, chips, facts, notice, toast, warnings } from '../widgets.js';
import { quorumOf } from './quorum.js';

/** @import { Grant, GrantAction, GrantPhase, GrantStep } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Partial<Record<GrantPhase, string>>} */
const TONES = { Pending: 'warn', Active: 'good', Denied: 'bad' };
/** @type {Partial<Record<GrantPhase, string>>} */
const STEPS = { Pending: 'Requested', Active: 'Granted' };

/**
 * @param {Grant['spec']} spec
 * @returns {string}
 */
export function placeOf(spec) {
  return spec.clusterWide ? `all of cluster ${spec.cluster}` : `${spec.namespace} on ${spec.cluster}`;
}

/**
 * @param {Grant} grant
 * @returns {HTMLElement}
 */
export function phaseOf({ status }) {
  return badge(status.phase, TONES[status.phase]);
}

/**
 * @param {GrantStep} step
 * @returns {HTMLElement}
 */
export function stepOf({ phase, by, at, comment }) {
  return el('div', {}, STEPS[phase] ?? phase, by && ` by ${by}`, ' ', when(at), comment && [': ', el('q', {}, comment)]);
}

/**
 * @param {Grant} grant
 * @returns {Child}
 */
function terms({ spec, status }) {
  const rights = status.lastingRights ?? [];
  return [
    facts(
      ['Role', [chips([spec.role]), spec.roleKind === 'Role' && el('span', { class: 'muted' }, ' a Role of the namespace')]],
      ['Where', spec.clusterWide ? el('strong', {}, placeOf(spec)) : placeOf(spec)],
      ['For', [span(secondsOf(spec.duration)), status.expiresAt && [status.phase === 'Active' ? '; ends ' : '; the request lapses ', when(status.expiresAt)]]],
      ['Reason', el('q', {}, spec.reason)],
      status.policies && ['Policies', chips(status.policies)],
      ...quorumOf(status),
      ['History', status.steps?.map(stepOf)]),
    spec.lasting && notice('bad', el('strong', {}, 'This asks for lasting rights.'),
      el('p', {}, 'What is done with them can keep access open after the grant has ended.'),
      rights.length > 0 ? el('ul', {}, rights.map((right) => el('li', {}, right))) : el('p', {}, 'The role has none.')),
    !spec.lasting && rights.length > 0 && el('p', { class: 'muted' }, `Left out of the role, since their use could outlast the grant: ${rights.join(', ')}.`),
  ];
}

/**
 * @param {Grant} grant
 * @returns {HTMLElement}
 */
function rulesOf({ metadata, status }) {
  return el('div', { class: 'scroll', tabindex: 0, role: 'group', 'data-key': `${metadata.uid} rules`, 'aria-label': 'The role’s rules' }, rulesTable(status.rules ?? []));
}

/**
 * @param {Grant} grant
 * @param {GrantAction} action
 * @param {string} label
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function decide(grant, action, label, refresh) {
  const { metadata, spec } = grant;
  const approving = action === 'approve';
  const touches = approving && grant.status.passkeyRequired;
  dialog({
    title: `${label} ${spec.role} for ${spec.user}?`, label: touches ? 'Approve with a passkey' : label, tone: approving ? 'primary' : 'danger',
    action: async ({ comment, lasting }) => {
      // The UID is that of what the dialog shows, whatever has taken its name since.
      const decided = await create(`grants/${encodeURIComponent(metadata.name)}/decision`, 'GrantDecision',
        { action, uid: metadata.uid, comment, lasting: Boolean(lasting), passkey: touches ? await touchFor(metadata.uid) : undefined });
      toast(decided.status.phase === 'Pending' ? 'Your approval counts. The request needs more.' : `The request is now ${decided.status.phase.toLowerCase()}.`);
      // A toast goes too soon for a warning, such as that of a deny rule which the approval does not lift.
      if (decided.warnings.length > 0) tell('Decided, with a warning', warnings(decided.warnings));
      refresh();
    },
  },
  terms(grant), approving && rulesOf(grant),
  approving && spec.lasting && checkbox('lasting', 'I approve the lasting rights too', { required: true }),
  field('Comment', input('comment', { placeholder: 'Optional', autofocus: !approving }), TEXT_LIMIT));
}

/**
 * @param {Grant} grant One that is pending or active.
 * @param {() => Promise<void>} refresh
 * @returns {HTMLElement}
 */
export function grantCard(grant, refresh) {
  const { metadata, spec, status } = grant;
  const labels = { approve: 'Approve', deny: 'Deny', revoke: status.phase === 'Pending' ? 'Withdraw' : 'Revoke' };
  const actions = status.actions ?? [];
  // To whoever may deny a request, withdrawing it is the same thing.
  const offered = actions.includes('deny') ? actions.filter((action) => action !== 'revoke') : actions;
  return el('article', { class: 'card grant', 'data-name': metadata.name },
    el('header', {}, el('h3', {}, spec.user), phaseOf(grant), spec.onCall && badge('On call', 'warn'), el('code', { class: 'muted' }, metadata.name),
      el('div', { class: 'buttons' }, offered.map((action) => button(labels[action], () => decide(grant, action, labels[action], refresh), {
        class: action === 'approve' ? 'primary' : 'quiet-danger', 'data-key': `${metadata.uid} ${action}`, 'aria-label': `${labels[action]} ${metadata.name}`,
      })))),
    terms(grant),
    el('details', { open: actions.includes('approve'), 'data-key': `${metadata.uid} ${status.phase}` }, el('summary', { 'data-key': metadata.uid }, 'The role’s rules'), rulesOf(grant)));
}
