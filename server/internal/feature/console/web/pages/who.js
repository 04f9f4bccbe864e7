// The page that asks who may do something, and why.

import { linkTo } from '../address.js';
import { Refusal, create } from '../api.js';
import { el, fill } from '../dom.js';
import { showFailure } from '../failures.js';
import { field, input, questionForm, select, submit, valuesOf } from '../forms.js';
import { live } from '../live.js';
import { rulesTable } from '../rules.js';
import { didYouMean, groupsOf, knownUsers, nameOf as userName, usersLike } from '../users.js';
import { badge, card, chips, empty, notice, sentence, table, warnings } from '../widgets.js';

/** @import { AccessReview, Action, Allowance, ResourceAccessReview, Standing, Subject, Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */
/** @typedef {{review: Warned<AccessReview>, groups: string[], members?: AccessReview[], more: number}} GroupAnswer */

const VERBS = ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete'];
const RESOURCES = ['pods', 'pods/exec', 'pods/log', 'secrets', 'configmaps', 'deployments', 'services', 'nodes', 'rolebindings'];
const READING = ['get', 'list', 'watch'];
// Stands for a member of a group whom no rule or binding names.
const ANY_MEMBER = 'system:any member';
// Each member takes a request of their own.
const MOST_MEMBERS = 20;
// In seconds. A review reads all users.
const PERIOD = 15;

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
 * @param {(subject: Subject) => string} [explain] Gives the address of the question about one subject.
 * @returns {HTMLElement}
 */
function allowancesTable(allowances, explain) {
  const headings = ['Subject', 'Binding', 'Role', ...explain ? ['Outcome', ''] : []];
  return table(headings, allowances, ({ subject, binding, fleetBinding, role, ...rest }) => [
    [el('strong', {}, nameOf(subject)), el('div', { class: 'muted' }, subject.kind)],
    fleetBinding ? `FleetBinding/${fleetBinding}` : binding ?? el('span', { class: 'muted' }, 'needs none'), chips(role ? [role] : []),
    ...explain ? [
      outcome(rest),
      el('a', { class: 'button', href: explain(subject), 'aria-label': `Why ${subject.name}` }, 'Why'),
    ] : [],
  ]);
}

/**
 * @param {Action} action
 * @returns {Child}
 */
function admissionNote({ verb, path }) {
  return !path && !READING.includes(verb) && el('p', { class: 'muted' }, 'This is about authorization. Admission, the gateway’s or the cluster’s, may still refuse a write.');
}

/**
 * @param {AccessReview['status']} status
 * @returns {HTMLElement}
 */
function verdictOf({ allowed, notes }) {
  if (!allowed) return badge('Refused', 'bad');
  return notes?.length ? badge('Allowed, with notes', 'warn') : badge('Allowed', 'good');
}

/**
 * @param {Warned<AccessReview>} review
 * @param {string} [who]
 * @returns {Child}
 */
function why({ spec, status, warnings: texts }, who = spec.user) {
  const allowances = status.allowances ?? [];
  const rules = allowances.flatMap(({ rule }) => rule ?? []);
  return [warnings(texts), card([verdictOf(status), ` ${who} may ${status.allowed ? '' : 'not '}${deed(spec)}`],
  el('p', {}, sentence(status.reason)), status.notes?.map((note) => notice('warn', sentence(note))),
  allowances.length > 0 && allowancesTable(allowances),
  rules.length > 0 && [el('h3', {}, 'The rules that allow it'), rulesTable(rules)],
  status.missing && [el('h3', {}, 'The rule that is missing'), rulesTable([status.missing])],
  status.allowed && admissionNote(spec.action))];
}

/**
 * @param {Record<string, string>} question
 * @param {Subject} subject
 * @param {Action} [action] A related one, to ask about instead.
 * @returns {string} The address of the same question about one subject.
 */
function questionAbout(question, { kind, namespace, name }, action) {
  const user = kind === 'ServiceAccount' ? `system:serviceaccount:${namespace}:${name}` : name;
  const related = action && { verb: action.verb, name: action.name ?? '' };
  return linkTo('who', { ...question, ...related, user: kind === 'Group' ? '' : user, groups: kind === 'Group' ? name : '' });
}

/**
 * @param {Warned<ResourceAccessReview>} review
 * @param {Record<string, string>} question
 * @returns {Child}
 */
function whoCan({ spec, status, warnings: texts }, question) {
  return [
    warnings(texts),
    card(`Who may ${deed(spec)}`, status.allowances?.length ? allowancesTable(status.allowances, (subject) => questionAbout(question, subject)) : empty('Nobody.'),
      admissionNote(spec.action)),
    status.related?.map(({ action, allowances }) =>
      card(`Further answers for: ${deed({ ...spec, action })}`, allowancesTable(allowances, (subject) => questionAbout(question, subject, action)))),
  ];
}

/**
 * @param {GroupAnswer} answer
 * @param {Record<string, string>} question
 * @returns {Child}
 */
function aboutGroups({ review, groups, members, more }, question) {
  const rows = members?.length ? table(['User', 'Outcome', ''], members, ({ spec: { user }, status }) => [
    el('strong', {}, user), [verdictOf(status), !status.allowed && el('div', { class: 'muted' }, status.reason)],
    el('a', { class: 'button', href: questionAbout(question, { kind: 'User', name: user }), 'aria-label': `Why ${user}` }, 'Why'),
  ]) : empty(members ? 'No user of the gateway is a member.' : 'You may not list the gateway’s users.');
  return [
    why(review, `A member of ${groups.join(' and ')}`),
    card('Known members', rows, more > 0 && el('p', { class: 'muted' }, `There are ${more} more. Ask about one by name.`),
      el('p', { class: 'muted' }, 'A member’s other groups can change their outcome. Certificates and ID tokens can name members whom the gateway does not know.')),
  ];
}

/**
 * @param {Standing} standing
 * @param {Record<string, string>} question
 * @returns {Promise<{everyone: Warned<ResourceAccessReview>} | {group: GroupAnswer} | {one: Warned<AccessReview>, others: string[]}>}
 */
async function load(standing, { cluster, verb, resource, namespace, name, user, groups: written = '' }) {
  const action = resource.startsWith('/') ? { verb, path: resource } : { verb, resource, namespace, name };
  // Not at spaces, which a directory's group names often have.
  const groups = written.split(',').map((group) => group.trim()).filter(Boolean);
  /** @type {(who: string, further?: string[]) => Promise<Warned<AccessReview>>} */
  const review = (who, further) => create('accessreviews', 'AccessReview', { cluster, action, user: who, groups: further });
  if (standing.rights['create accessreviews'] === 'own' && !standing.rights['create resourceaccessreviews']) return { one: await review(standing.user), others: [] };
  if (user) return { one: await review(user, groups), others: await usersLike(standing, user) };
  if (groups.length === 0) return { everyone: await create('resourceaccessreviews', 'ResourceAccessReview', { cluster, action }) };
  const members = (await knownUsers(standing)).filter((known) => groups.every((group) => group === 'system:authenticated' || groupsOf(known).includes(group)));
  return {
    group: {
      review: await review(ANY_MEMBER, groups), groups, more: members.length - MOST_MEMBERS,
      members: standing.rights['list users'] && await Promise.all(members.slice(0, MOST_MEMBERS).map((member) => review(userName(member)))),
    },
  };
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function whoPage({ standing, signal, params }) {
  const answer = el('div', { class: 'stack', 'aria-live': 'polite' });
  const aboutOthers = standing.rights['create accessreviews'] === 'all';
  let asking = new AbortController();

  /**
   * @param {Record<string, string>} question
   * @returns {void}
   */
  function follow(question) {
    asking.abort();
    const mine = asking = new AbortController();
    fill(answer, live(() => load(standing, question).catch((/** @type {unknown} */ error) => {
      if (!(error instanceof Refusal && error.code === 422)) throw error;
      mine.abort();
      showFailure(form, error);
      return null;
    }), (found) => {
      if (!found) return null;
      if ('everyone' in found) return whoCan(found.everyone, question);
      return 'group' in found ? aboutGroups(found.group, question) : [didYouMean('who', question, found.others), why(found.one)];
    }, AbortSignal.any([signal, mine.signal]), PERIOD).element);
  }

  const form = questionForm(params, follow,
    el('div', { class: 'fields four' },
      field('Verb', input('verb', { required: true, placeholder: 'get' }, VERBS)),
      field('Resource or path', input('resource', { required: true, placeholder: 'secrets' }, RESOURCES)),
      field('Namespace', input('namespace', { placeholder: 'All' })),
      field('Name', input('name', { placeholder: 'Any' })),
      field('Cluster', select('cluster', [...standing.clusters ?? [], ['gatehouse', 'The gateway’s own API']])),
      aboutOthers && [
        field('User', input('user', { placeholder: 'Everyone' }, [standing.user])),
        field('Groups, with commas', input('groups', { placeholder: 'None' })),
      ],
      submit('Ask')));
  if (params.verb && params.resource) follow(valuesOf(form));
  const onlySelf = !aboutOthers && !standing.rights['create resourceaccessreviews'];
  return [onlySelf && notice('', 'You may ask only about yourself.'), card('', form), answer];
}
