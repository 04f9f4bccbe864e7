// The page of the history.

import { filled } from '../address.js';
import { Refusal, searchHistory } from '../api.js';
import { el } from '../dom.js';
import { showFailure } from '../failures.js';
import { span, userOf } from '../format.js';
import { button, checkbox, field, input, questionForm, submit, valuesOf } from '../forms.js';
import { live } from '../live.js';
import { plot } from '../plot.js';
import { askAboutUser, whichUser } from '../users.js';
import { badge, card, empty, facts, table, warnings, withheld } from '../widgets.js';

/** @import { HistoryPage, HistoryRow } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Record<string, string>} */
const TONES = { Allowed: 'good', Refused: 'bad', Failed: 'warn' };

/** @type {Record<string, string>} What a reply could show of a secret or a config map. */
const SHOWN = {
  Values: 'values shown', Metadata: 'names and metadata only', Redacted: 'values redacted', PartlyRedacted: 'some values redacted', Nothing: 'no content shown',
};

// In seconds. A search is dearer than a list.
const PERIOD = 15;

/**
 * @param {string} page
 * @param {string | undefined} name
 * @param {string} label
 * @returns {Child}
 */
function linkTo(page, name, label) {
  return name && el('div', {}, el('a', { href: `#/${page}/${encodeURIComponent(name)}` }, label));
}

/**
 * @param {HistoryRow} row
 * @returns {Child[]}
 */
function cells(row) {
  const target = row.path ?? [row.namespace, row.resource, row.name, row.subresource].filter(Boolean).join('/');
  const about = facts(row.reason && ['Why', row.reason], ['URL', el('code', {}, row.uri)], row.source && ['From', row.source], ['Audit ID', el('code', {}, row.auditID)]);
  return [
    el('span', { class: 'stamp' }, new Date(row.time).toLocaleString([], { dateStyle: 'short', timeStyle: 'medium', hourCycle: 'h23' })),
    el('strong', {}, userOf(row) || 'Not authenticated'),
    el('details', { 'data-key': `${row.auditID} ${row.time}` }, el('summary', { 'data-key': `${row.auditID} ${row.time} summary` }, `${row.verb} ${target}`), about),
    row.service ?? row.cluster,
    [badge(row.open ? 'Was open' : `${row.outcome} ${row.code}`, TONES[row.outcome]), row.shown && el('div', { class: 'muted' }, SHOWN[row.shown] ?? row.shown),
      row.grants?.map((name) => linkTo('requests', name, name)), linkTo('requests', row.approval, row.approval ?? ''),
      linkTo('recordings', row.recording, 'Recording')],
  ];
}

/**
 * @param {Record<string, string>} question
 * @param {number} pages
 * @returns {Promise<HistoryPage>} So many pages as one.
 */
async function search(question, pages) {
  const query = { ...question, timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone };
  const all = await searchHistory({ ...query, plot: 'true' });
  for (let loaded = 1; loaded < pages && all.continue; loaded++) {
    const older = await searchHistory({ ...query, continue: all.continue });
    [all.items, all.continue] = [[...all.items, ...older.items], older.continue];
  }
  return all;
}

/**
 * @param {HistoryPage} found
 * @param {string} end The label of the plot's right edge.
 * @param {{at: number}} pointed
 * @param {EventListener} showOlder
 * @returns {Child}
 */
function draw({ items, notes, plot: counts, continue: next }, end, pointed, showOlder) {
  const bars = counts?.allowed.map((allowed, i) => ({ from: new Date(Date.parse(counts.start) + i * counts.stepSeconds * 1000), allowed, refused: counts.refused[i] }));
  return [
    warnings(notes), counts && bars && card(`Requests every ${span(counts.stepSeconds)}`, plot(bars, pointed, end)),
    card('', items.length > 0
      ? table(['Time', 'User', 'Request', 'Where', 'Outcome'], items, cells, items.length)
      : empty(next ? 'None among the newest events.' : 'No event matches.'),
    next && el('div', {}, button('Show older events', showOlder, { 'data-key': 'older' }))),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function activityPage({ standing, signal, params }) {
  const reach = standing.rights['list history'];
  const pointed = { at: Infinity };
  let pages = 1;
  const filter = questionForm(Object.keys(params).length > 0 ? params : { since: '24h' }, (values) => {
    [question, pages, pointed.at] = [filled(values), 1, Infinity];
    return view.refresh();
  }, el('div', { class: 'filters' },
    reach === 'all' && field('User', input('user', { placeholder: 'Everyone' })), field('Cluster', input('cluster', {}, standing.clusters)),
    field('Namespace', input('namespace')), field('Verb', input('verb', {}, ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete'])),
    field('Resource', input('resource', {}, ['secrets', 'pods', 'pods/exec', 'deployments'])), field('Name', input('name')), field('Grant', input('grant')),
    field('Since', input('since', { placeholder: 'The beginning' }, ['1h', '24h', '7d', '30d'])), field('Until', input('until', { placeholder: 'Now, or 2026-03-01' }))),
  el('div', { class: 'toolbar' }, submit('Search'), checkbox('refused', 'Only refused requests', { value: 'true' })));
  let question = filled(valuesOf(filter));
  /** @type {Record<string, string> | undefined} The last question that the gateway could not read, which is not asked again. */
  let faulty;

  /** @type {import('../live.js').Live} */
  const view = live(async () => (question === faulty ? null : askAboutUser(standing, question, (asked) => search(asked, pages), (found) => found.items.length === 0)
    .catch((/** @type {unknown} */ error) => {
      if (!(error instanceof Refusal && error.code === 400)) throw error;
      faulty = question;
      showFailure(filter, error);
      return null;
    })), (result) => result && [
    whichUser('activity', question, result),
    draw(result.answer, question.until ? '' : 'now', pointed, () => {
      pages++;
      view.refresh();
    }),
  ], signal, PERIOD);
  return [withheld(reach, 'requests'), card('', filter), view.element];
}
