// The page that asks who may do something, and why.

import { create } from '../api.js';
import { el, fill } from '../dom.js';
import { words } from '../format.js';
import { button, field, form, input, select, submit } from '../forms.js';
import { rulesTable } from '../rules.js';
import { badge, card, chips, empty, notice, sentence, table, trouble, warnings } from '../widgets.js';

/** @import { Json } from '../api.js' */
/** @import { Child } from '../dom.js' */

const VERBS = ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete'];
const RESOURCES = ['pods', 'pods/exec', 'pods/log', 'secrets', 'configmaps', 'deployments', 'services', 'nodes', 'rolebindings'];

/**
 * @param {Json} spec A review's, as the gateway understood it.
 * @returns {string}
 */
function deed({ cluster, action: a }) {
  const resource = [[a.resource, a.apiGroup].filter(Boolean).join('.'), a.subresource].filter(Boolean).join('/');
  return [a.verb, a.path ?? resource, a.name, a.namespace && `in ${a.namespace}`, `on ${cluster}`].filter(Boolean).join(' ');
}

/**
 * @param {Json[]} allowances
 * @param {(subject: Json) => void} [explain]
 * @returns {HTMLElement}
 */
function allowancesTable(allowances, explain) {
  const headings = ['Subject', 'Binding', 'Role', ...explain ? ['Outcome', ''] : []];
  return table(headings, allowances, ({ subject, binding, role, refusedBy }) => [
    [el('strong', {}, [subject.namespace, subject.name].filter(Boolean).join('/')), el('div', { class: 'muted' }, subject.kind)],
    binding ?? el('span', { class: 'muted' }, 'needs none'), chips(role && [role]),
    ...explain ? [
      refusedBy ? [badge('Refused', 'bad'), el('div', { class: 'muted' }, refusedBy)] : badge('Allowed', 'good'),
      subject.kind !== 'Group' && button('Why', () => explain(subject), { 'aria-label': `Why ${subject.name}` }),
    ] : [],
  ]);
}

/**
 * @param {Json} review An AccessReview.
 * @returns {Child}
 */
function why({ spec, status, warnings: texts }) {
  const allowances = status.allowances ?? [];
  return [warnings(texts), card([badge(status.allowed ? 'Allowed' : 'Refused', status.allowed ? 'good' : 'bad'),
    ` ${spec.user} may ${status.allowed ? '' : 'not '}${deed(spec)}`],
  el('p', {}, sentence(status.reason)),
  allowances.length > 0 && allowancesTable(allowances),
  allowances.some(({ rule }) => rule) && [el('h3', {}, 'The rules that allow it'), rulesTable(allowances.map(({ rule }) => rule).filter(Boolean))],
  status.missing && [el('h3', {}, 'The rule that is missing'), rulesTable([status.missing])],
  status.notes?.map((note) => notice('', sentence(note))))];
}

/**
 * @param {Json} review A ResourceAccessReview.
 * @param {(subject: Json) => void} explain
 * @returns {Child}
 */
function whoCan({ spec, status, warnings: texts }, explain) {
  return [warnings(texts), card(`Who may ${deed(spec)}`, status.allowances?.length ? allowancesTable(status.allowances, explain) : empty('Nobody.'))];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function whoPage({ standing }) {
  const answer = el('div', { class: 'stack', 'aria-live': 'polite' });

  /**
   * @param {Json} subject
   * @returns {void}
   */
  function explain({ kind, namespace, name }) {
    question.elements.user.value = kind === 'ServiceAccount' ? `system:serviceaccount:${namespace}:${name}` : name;
    question.elements.user.focus();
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
      fill(answer, trouble(error), error.code === 403 && user !== standing.user &&
        el('div', {}, button('Ask about myself instead', () => {
          question.elements.groups.value = '';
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
