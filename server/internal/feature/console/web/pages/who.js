// The page that asks who may do something, and why.

import { create, isForbidden } from '../api.js';
import { el, fill } from '../dom.js';
import { words } from '../format.js';
import { button, field, form, input, inputIn, select, submit } from '../forms.js';
import { rulesTable } from '../rules.js';
import { badge, card, chips, empty, notice, sentence, table, trouble, warnings } from '../widgets.js';

/** @import { AccessReview, Action, Allowance, ResourceAccessReview, Subject, Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */

const VERBS = ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete'];
const RESOURCES = ['pods', 'pods/exec', 'pods/log', 'secrets', 'configmaps', 'deployments', 'services', 'nodes', 'rolebindings'];

/**
 * @param {ResourceAccessReview['spec']} spec A review's, as the gateway understood it.
 * @returns {string}
 */
function deed({ cluster, action: a }) {
  const resource = [[a.resource, a.apiGroup].filter(Boolean).join('.'), a.subresource].filter(Boolean).join('/');
  return [a.verb, a.path ?? resource, a.name, a.namespace && `in ${a.namespace}`, `on ${cluster}`].filter(Boolean).join(' ');
}

/**
 * @param {Subject} subject
 * @returns {string}
 */
function nameOf({ namespace, name }) {
  return [namespace, name].filter(Boolean).join('/');
}

/**
 * @param {Pick<Allowance, 'refusedBy' | 'onlyWhen' | 'redactedBy' | 'exceptions'>} allowance
 * @returns {Child}
 */
function outcome({ refusedBy, onlyWhen, redactedBy, exceptions = [] }) {
  const verdict = refusedBy ? 'Refused' : 'Allowed';
  /** @type {(conditions?: string, redaction?: string) => Child} */
  const limits = (conditions, redaction) => [conditions && `only when ${conditions}`, redaction]
    .map((text) => text && el('div', { class: 'muted' }, text));
  return [
    exceptions.length ? badge(`${verdict}, with exceptions`, 'warn') : badge(verdict, refusedBy ? 'bad' : 'good'),
    refusedBy && el('div', { class: 'muted' }, refusedBy), limits(onlyWhen, redactedBy),
    exceptions.map(({ subject, refusedBy: why, onlyWhen: conditions, redactedBy: redaction }) => el('div', {},
      why ? 'Refused ' : 'Allowed ', subject.kind === 'Group' ? 'if also in ' : 'for ', el('strong', {}, nameOf(subject)),
      why && el('div', { class: 'muted' }, why), limits(conditions, redaction))),
  ];
}

/**
 * @param {Allowance[]} allowances
 * @param {(subject: Subject) => void} [explain]
 * @returns {HTMLElement}
 */
function allowancesTable(allowances, explain) {
  const headings = ['Subject', 'Binding', 'Role', ...explain ? ['Outcome', ''] : []];
  return table(headings, allowances, ({ subject, binding, fleetBinding, role, ...rest }) => [
    [el('strong', {}, nameOf(subject)), el('div', { class: 'muted' }, subject.kind)],
    fleetBinding ? `FleetBinding/${fleetBinding}` : binding ?? el('span', { class: 'muted' }, 'needs none'), chips(role ? [role] : []),
    ...explain ? [
      outcome(rest),
      subject.kind !== 'Group' && button('Why', () => explain(subject), { 'aria-label': `Why ${subject.name}` }),
    ] : [],
  ]);
}

/**
 * @param {Warned<AccessReview>} review
 * @returns {Child}
 */
function why({ spec, status, warnings: texts }) {
  const allowances = status.allowances ?? [];
  const rules = allowances.flatMap(({ rule }) => rule ?? []);
  return [warnings(texts), card([badge(status.allowed ? 'Allowed' : 'Refused', status.allowed ? 'good' : 'bad'),
    ` ${spec.user} may ${status.allowed ? '' : 'not '}${deed(spec)}`],
  el('p', {}, sentence(status.reason)),
  allowances.length > 0 && allowancesTable(allowances),
  rules.length > 0 && [el('h3', {}, 'The rules that allow it'), rulesTable(rules)],
  status.missing && [el('h3', {}, 'The rule that is missing'), rulesTable([status.missing])],
  status.notes?.map((note) => notice('', sentence(note))))];
}

/**
 * @param {Warned<ResourceAccessReview>} review
 * @param {(subject: Subject, action?: Action) => void} explain
 * @returns {Child}
 */
function whoCan({ spec, status, warnings: texts }, explain) {
  return [
    warnings(texts),
    card(`Who may ${deed(spec)}`, status.allowances?.length ? allowancesTable(status.allowances, explain) : empty('Nobody.')),
    status.related?.map(({ action, allowances }) =>
      card(`Further answers for: ${deed({ ...spec, action })}`, allowancesTable(allowances, (subject) => explain(subject, action)))),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function whoPage({ standing }) {
  const answer = el('div', { class: 'stack', 'aria-live': 'polite' });

  /**
   * @param {Subject} subject
   * @param {Action} [action] A related one, to ask about instead.
   * @returns {void}
   */
  function explain({ kind, namespace, name }, action) {
    if (action) {
      inputIn(question, 'verb').value = action.verb;
      inputIn(question, 'name').value = action.name ?? '';
    }
    inputIn(question, 'user').value = kind === 'ServiceAccount' ? `system:serviceaccount:${namespace}:${name}` : name;
    inputIn(question, 'user').focus();
    question.requestSubmit();
  }

  /** @type {import('../forms.js').Action} */
  async function review({ cluster, verb, resource, namespace, name, user, groups }) {
    const action = resource.startsWith('/') ? { verb, path: resource } : { verb, resource, namespace, name };
    try {
      fill(answer, user || groups
        ? why(await create('accessreviews', 'AccessReview', { cluster, action, user, groups: words(groups) }))
        : whoCan(await create('resourceaccessreviews', 'ResourceAccessReview', { cluster, action }), explain));
    } catch (error) {
      fill(answer, trouble(error), isForbidden(error) && user !== standing.user &&
        el('div', {}, button('Ask about myself instead', () => {
          inputIn(question, 'groups').value = '';
          explain({ kind: 'User', name: standing.user });
        })));
    }
  }

  const question = form(review,
    el('div', { class: 'fields four' },
      field('Verb', input('verb', { required: true, placeholder: 'get' }, VERBS)),
      field('Resource or path', input('resource', { required: true, placeholder: 'secrets' }, RESOURCES)),
      field('Namespace', input('namespace', { placeholder: 'All' })),
      field('Name', input('name', { placeholder: 'Any' })),
      field('Cluster', select('cluster', [...standing.clusters ?? [], ['gatehouse', 'The gateway’s own API']])),
      field('User', input('user', { placeholder: 'Everyone' }, [standing.user])),
      field('With further groups', input('groups', { placeholder: 'None' })),
      submit('Ask')));
  return [card('', question), answer];
}
