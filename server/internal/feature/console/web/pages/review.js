// The page of who has which role, and whether they use it.

import { OWN, send } from '../api.js';
import { el, fill } from '../dom.js';
import { when } from '../format.js';
import { checkbox, field, form, input, submit } from '../forms.js';
import { live } from '../live.js';
import { rulesTable } from '../rules.js';
import { badge, card, empty, table, warnings } from '../widgets.js';

/** @import { HistoryMessage, Right } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Record<Right['use'], [string, string]>} */
const USES = { Used: ['Used', 'good'], UsedByOthers: ['Used by others', ''], Unused: ['Unused', 'warn'], NotObserved: ['Not observed', ''] };

/**
 * @param {Record<string, string>} query
 * @returns {Promise<{rights: Right[], report: NonNullable<HistoryMessage['report']>}>}
 */
async function load(query) {
  const text = await (await send('GET', `${OWN}history/access?${new URLSearchParams(query)}`)).text();
  /** @type {HistoryMessage[]} */
  const messages = text.trim().split('\n').map((line) => JSON.parse(line));
  const { error, report } = messages[messages.length - 1];
  if (!report) throw new Error(error ?? 'the report broke off; try again');
  const rights = messages.flatMap((message) => message.access ?? []);
  const isPerson = (/** @type {Right} */ right) => Number(right.user !== '' && !right.user.startsWith('system:'));
  return { rights: rights.sort((a, b) => isPerson(b) - isPerson(a) || a.user.localeCompare(b.user)), report };
}

/**
 * @param {string[]} words
 * @returns {string} A command that is safe to paste.
 */
function commandLine(words) {
  return words.map((word) => (/^[\w/.:@+=,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
}

/**
 * @param {Right} right
 * @returns {Child[]}
 */
function cells(right) {
  const { user, group, rules, remove } = right;
  const role = right.role.replace(/^ClusterRole\//, '');
  return [
    [user ? el('a', { href: `#/activity/${new URLSearchParams({ user })}` }, user) : el('span', { class: 'muted' }, 'Members not known'),
      right.disabled && [' ', badge('Disabled', 'bad')], group && el('div', { class: 'muted' }, `in ${group}`)],
    rules?.length ? el('details', {}, el('summary', { class: 'stamp' }, role), rulesTable(rules)) : role,
    right.cluster ? `${right.namespace ?? 'All namespaces'} on ${right.cluster}` : 'Nowhere yet',
    right.binding,
    [badge(...USES[right.use]), right.lastUsed && [' ', when(right.lastUsed)], right.why && el('div', { class: 'muted' }, right.why),
      right.use === 'Unused' && remove && el('div', {}, el('code', {}, commandLine(remove)))],
  ];
}

/** @returns {Child} */
export function reviewPage() {
  // A report reads the whole period, so none is made unasked.
  const result = el('div', { class: 'stack' });
  const filter = form((values) => {
    const query = Object.fromEntries(Object.entries({ ...values, unused: values.unused && 'true' }).filter(([, value]) => value));
    fill(result, live(() => load({ ...query, timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone }), ({ rights, report }) => [
      warnings(report.notes),
      report.since && el('p', { class: 'muted' }, `Use is by the requests that have crossed the gateway since ${new Date(report.since).toLocaleString()}. A rarer task does not show.`),
      card('', rights.length > 0 ? table(['User', 'Role', 'Where', 'Binding', 'Use'], rights, cells) : empty('There is no such binding.')),
    ]).element);
  }, el('div', { class: 'filters' }, field('User', input('user', { placeholder: 'Everyone' })), field('Cluster', input('cluster', { placeholder: 'All' })),
    field('Since', input('since', { placeholder: 'The whole history' }, ['7d', '30d', '90d']))),
  el('div', { class: 'toolbar' }, submit('Make the report'), checkbox('unused', 'Only what can go')));
  return [card('', filter), result];
}
