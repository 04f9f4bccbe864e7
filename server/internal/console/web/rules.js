// RBAC rules, as a table.

import { el } from './dom.js';
import { chips, empty, table } from './widgets.js';

/** @import { Json } from './api.js' */

const READING = ['get', 'list', 'watch'];

/**
 * @param {Json} rule
 * @returns {string[]} What it covers, as kubectl would name it.
 */
function objectsOf(rule) {
  const resources = (rule.apiGroups ?? []).flatMap((group) => (rule.resources ?? []).map((resource) => {
    if (resource === '*') return group === '*' ? 'everything' : `everything in ${group || 'the core group'}`;
    return resource.replace(/^[^/]*/, (name) => (group ? `${name}.${group}` : name));
  }));
  const named = rule.resourceNames?.length ? resources.map((resource) => `${resource} named ${rule.resourceNames.join(', ')}`) : resources;
  return [...named, ...(rule.nonResourceURLs ?? []).map((url) => (url === '*' ? 'every URL' : url))];
}

/**
 * Has one row for each set of verbs, the widest first, since roles repeat themselves at length.
 * @param {Json[]} rules
 * @returns {HTMLElement}
 */
export function rulesTable(rules) {
  const verbsOf = new Map();
  for (const rule of rules) {
    for (const object of objectsOf(rule)) verbsOf.set(object, new Set([...verbsOf.get(object) ?? [], ...rule.verbs]));
  }
  const rows = new Map();
  for (const [object, set] of verbsOf) {
    const verbs = set.has('*') ? ['every verb'] : [...READING.filter((verb) => set.has(verb)), ...[...set].filter((verb) => !READING.includes(verb)).sort()];
    const key = JSON.stringify(verbs);
    if (!rows.has(key)) rows.set(key, { verbs, objects: [], width: set.has('*') ? 1000 : verbs.length });
    rows.get(key).objects.push(object);
  }
  if (rows.size === 0) return empty('No rules.');
  return el('div', { class: 'rules' }, table(['May', 'On'], [...rows.values()].sort((a, b) => b.width - a.width),
    ({ verbs, objects }) => [verbs.join(', '), chips(objects.sort())]));
}
