// The page of who has which role, and whether they use it.

import { filled, linkTo } from '../address.js';
import { Refusal, accessReport } from '../api.js';
import { el, fill } from '../dom.js';
import { showFailure } from '../failures.js';
import { commandLine, when } from '../format.js';
import { checkbox, field, input, questionForm, submit, valuesOf } from '../forms.js';
import { live } from '../live.js';
import { rulesTable } from '../rules.js';
import { askAboutUser, whichUser } from '../users.js';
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
  const { rights, report } = await accessReport({ ...query, timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone });
  const isPerson = (/** @type {Right} */ right) => Number(right.user !== '' && !right.user.startsWith('system:'));
  return { rights: rights.sort((a, b) => isPerson(b) - isPerson(a) || a.user.localeCompare(b.user)), report };
}

/**
 * @param {Right} right
 * @returns {Child[]}
 */
function cells(right) {
  const { user, group, rules, remove } = right;
  const role = right.role.replace(/^ClusterRole\//, '');
  return [
    [user ? el('a', { href: linkTo('activity', { user, since: '30d' }) }, user) : el('span', { class: 'muted' }, 'Members not known'),
      right.disabled && [' ', badge('Disabled', 'bad')], group && el('div', { class: 'muted' }, `in ${group}`)],
    rules?.length ? el('details', {}, el('summary', { class: 'stamp' }, role), rulesTable(rules)) : role,
    right.cluster ? `${right.namespace ?? 'All namespaces'} on ${right.cluster}` : 'Nowhere yet',
    right.binding,
    [badge(...USES[right.use]), right.lastUsed && [' ', when(right.lastUsed)], right.why && el('div', { class: 'muted' }, right.why),
      right.use === 'Unused' && remove && el('div', {}, el('code', {}, commandLine(remove)))],
  ];
}

/**
 * @param {Awaited<ReturnType<typeof load>>} answer
 * @returns {Child}
 */
function draw({ rights, report }) {
  return [
    warnings(report.notes),
    el('p', { class: 'muted' }, 'Made ', when(new Date().toISOString()), '. ',
      report.since && `Only requests through the gateway since ${new Date(report.since).toLocaleString()} count as use. A role for a rarer task looks unused.`),
    card('', rights.length > 0 ? table(['User', 'Role', 'Where', 'Binding', 'Use'], rights, cells) : empty('There is no such binding.')),
  ];
}

/**
 * A report reads the whole period. So none is made unasked, and it does not follow changes, but says when it was made.
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function reviewPage({ standing, signal, params }) {
  const result = el('div', { class: 'stack' });
  let making = new AbortController();

  /**
   * @param {Record<string, string>} values
   * @returns {void}
   */
  function make({ made: _, ...values }) {
    const question = filled(values);
    making.abort();
    making = new AbortController();
    fill(result, live(() => askAboutUser(standing, question, load, ({ rights }) => rights.length === 0).catch((/** @type {unknown} */ error) => {
      if (!(error instanceof Refusal && error.code === 400)) throw error;
      showFailure(filter, error);
      return null;
    }), (found) => found && [whichUser('review', question, found), draw(found.answer)], AbortSignal.any([signal, making.signal]), Infinity).element);
  }

  // The hidden field keeps a report on everything in the address too.
  const filter = questionForm(params, make, el('input', { type: 'hidden', name: 'made', value: 'true' }),
    el('div', { class: 'filters' }, field('User', input('user', { placeholder: 'Everyone' })), field('Cluster', input('cluster', { placeholder: 'All' }, standing.clusters)),
      field('Since', input('since', { placeholder: 'The whole history' }, ['7d', '30d', '90d']))),
    el('div', { class: 'toolbar' }, submit('Make the report'), checkbox('unused', 'Only unused roles', { value: 'true' })));
  if (Object.keys(params).length > 0) make(valuesOf(filter));
  return [card('', filter), result];
}
