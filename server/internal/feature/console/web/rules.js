// RBAC rules, as a table.

import { el } from './dom.js';
import { chips, empty, table } from './widgets.js';

/** @import { Rule } from '../types.js' */

const READING = ['get', 'list', 'watch'];

/**
 * @param {Rule} rule
 * @returns {string[]} What it covers, as kubectl would name it.
 */
export function objectsOf(rule) {
  const resources = (rule.apiGroups ?? []).flatMap((group) => (rule.resources ?? []).map((resource) => {
    if (resource === '*') return group === '*' ? 'everything' : `everything in ${group || 'the core group'}`;
    return resource.replace(/^[^/]*/, (name) => (group ? `${name}.${group}` : name));
  }));
  const names = rule.resourceNames ?? [];
  const named = names.length > 0 ? resources.map((resource) => `${resource} named ${names.join(', ')}`) : resources;
  return [...named, ...(rule.nonResourceURLs ?? []).map((url) => (url === '*' ? 'every URL' : url))];
}

/**
 * Has one row for each set of verbs, the widest first, since roles repeat themselves at length.
 * @param {Rule[]} rules
 * @returns {HTMLElement}
 */
export function rulesTable(rules) {
  /** @type {Map<string, Set<string>>} */
  const verbsOf = new Map();
  for (const rule of rules) {
    for (const object of objectsOf(rule)) verbsOf.set(object, new Set([...verbsOf.get(object) ?? [], ...rule.verbs]));
  }
  /** @type {Map<string, {verbs: string[], objects: string[], width: number}>} */
  const rows = new Map();
  for (const [object, set] of verbsOf) {
    const verbs = set.has('*') ? ['every verb'] : [...READING.filter((verb) => set.has(verb)), ...[...set].filter((verb) => !READING.includes(verb)).sort()];
    const key = JSON.stringify(verbs);
    const row = rows.get(key) ?? { verbs, objects: [], width: set.has('*') ? 1000 : verbs.length };
    row.objects.push(object);
    rows.set(key, row);
  }
  if (rows.size === 0) return empty('No rules.');
  return el('div', { class: 'rules' }, table(['May', 'On'], [...rows.values()].sort((a, b) => b.width - a.width),
    ({ verbs, objects }) => [verbs.join(', '), chips(objects.sort())]));
}
