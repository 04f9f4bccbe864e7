// The page of the deny rules and admission policies in force.

import { ask, list } from '../api.js';
import { el, fill } from '../dom.js';
import { filtered } from '../filtered.js';
import { secondsOf, selectionOf, span, subjectOf, when } from '../format.js';
import { objectsOf } from '../rules.js';
import { badge, chips, table } from '../widgets.js';

/** @import { AdmissionPolicy, DenyRule, RuleMatches, Standing, Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @typedef {object} Row What the two kinds have in common.
 * @property {string} name
 * @property {'DenyRule' | 'AdmissionPolicy'} kind
 * @property {DenyRule['spec'] | AdmissionPolicy['spec']} spec
 * @property {string[]} covers
 * @property {string[]} effect
 * @property {{count: number, last?: string}} [matches] It is absent for whoever may not read the counts.
 */

// In seconds. Each load asks every replica.
const PERIOD = 15;

/**
 * @param {DenyRule} rule
 * @returns {Row}
 */
function fromDenyRule({ metadata, spec }) {
  const { networks, hours, passkeyWithin, approvers } = spec.unless ?? {};
  const conditions = [
    networks && `from ${networks.join(', ')}`,
    hours && `during ${hours.map(({ days, from, to, timeZone }) => [days?.join(' '), from, 'to', to, timeZone].filter(Boolean).join(' ')).join(', or ')}`,
    passkeyWithin && `within ${span(secondsOf(passkeyWithin))} of touching a passkey`,
    approvers && `approved by ${approvers.map(({ count, subjects }) => `${count} of ${subjects.map(subjectOf).join(', ')}`).join(' and ')}`,
  ].filter(Boolean);
  return {
    name: metadata.name, kind: 'DenyRule', spec, covers: spec.rules.map((rule) => `${rule.verbs.join(', ')}: ${objectsOf(rule).join(', ')}`),
    effect: [
      (spec.effect === 'Redact' ? 'Redacts values' : 'Refuses') + (conditions.length > 0 ? `, unless ${conditions.join(', and ')}` : ''),
      spec.liftedByGrant ? 'A grant lifts it' : '', spec.message ? `“${spec.message}”` : '',
    ].filter(Boolean),
  };
}

/**
 * @param {AdmissionPolicy} policy
 * @returns {Row}
 */
function fromAdmissionPolicy({ metadata, spec }) {
  return {
    name: metadata.name, kind: 'AdmissionPolicy', spec,
    covers: spec.rules.map((rule) => `${rule.operations.join(', ').toLowerCase()}: ${objectsOf({ ...rule, verbs: [] }).join(', ')}`),
    effect: spec.webhook ? [`Asks ${spec.webhook.url}`] : (spec.validations ?? []).map(({ expression }) => `Refuses unless ${expression}`),
  };
}

/**
 * @param {Standing} standing
 * @returns {Promise<Warned<{items: Row[], counted?: RuleMatches}>>}
 */
async function load({ rights }) {
  const [rules, policies, counted] = await Promise.all([
    rights['list denyrules'] && list('denyrules'), rights['list admissionpolicies'] && list('admissionpolicies'),
    rights['get /rule-matches'] && ask('GET', 'gatehouse/rule-matches'),
  ]);
  const matches = new Map(counted?.items.map((match) => [`${match.kind}/${match.name}`, match]));
  const items = [...rules?.items.map(fromDenyRule) ?? [], ...policies?.items.map(fromAdmissionPolicy) ?? []]
    .map((row) => ({ ...row, matches: counted && (matches.get(`${row.kind}/${row.name}`) ?? { count: 0 }) }));
  const missing = [!rules && 'deny rules', !policies && 'admission policies', !counted && 'the counts, at /rule-matches'].filter(Boolean);
  return {
    items: items.sort((a, b) => a.name.localeCompare(b.name)), counted,
    warnings: [...counted?.gaps ?? [], ...missing.map((what) => `you may not read ${what}`)],
  };
}

/**
 * @param {Row['spec']} spec
 * @returns {string}
 */
function placeOf({ namespaces, namespaceSelector, clusters, clusterSelector }) {
  const where = `${selectionOf('namespaces', namespaces, namespaceSelector)} of ${selectionOf('clusters', clusters, clusterSelector)}`;
  return clusters || clusterSelector ? where : `${where}, and the gateway’s own API`;
}

/**
 * @param {Row} row
 * @returns {Child[]}
 */
function cells({ name, kind, spec, covers, effect, matches }) {
  const { mode = 'Enforce', subjects, exceptSubjects } = spec;
  return [
    [el('strong', {}, name), el('div', { class: 'muted' }, kind === 'DenyRule' ? 'Deny rule' : 'Admission policy'), mode !== 'Enforce' && badge(`${mode} only`, 'warn')],
    [chips(subjects?.map(subjectOf), 'everyone'), exceptSubjects && el('div', { class: 'muted' }, `except ${exceptSubjects.map(subjectOf).join(', ')}`)],
    [covers.map((text) => el('div', {}, text)), el('div', { class: 'muted' }, `in ${placeOf(spec)}`)],
    effect.map((text, i) => el('div', { class: i > 0 && kind === 'DenyRule' && 'muted' }, text)),
    matches && [el('strong', {}, matches.count.toLocaleString()), matches.last && el('div', { class: 'muted' }, when(matches.last))],
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function rulesPage(visit) {
  const since = el('p', { class: 'muted' });
  return [filtered(visit, {
    label: 'Name, subject or resource', none: 'There is no deny rule and no admission policy.', period: PERIOD,
    load: async () => {
      const found = await load(visit.standing);
      fill(since, found.counted && `A match is a request that a rule refused, held, redacted or changed, or would have. Counted since ${new Date(found.counted.since).toLocaleString()}.`);
      return found;
    },
    texts: ({ name, spec, covers, effect }) => [name, placeOf(spec), spec.mode, ...(spec.subjects ?? []).map(subjectOf), ...covers, ...effect],
    draw: (items) => el('div', { class: 'top' }, table(['Rule', 'Applies to', 'Covers', 'Effect', 'Matches'], items, cells)),
  }), since];
}
