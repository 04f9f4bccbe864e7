// The page of the history.

import { OWN, send } from '../api.js';
import { el, fill } from '../dom.js';
import { span, userOf } from '../format.js';
import { button, checkbox, field, form, input, submit } from '../forms.js';
import { live } from '../live.js';
import { plot } from '../plot.js';
import { badge, card, empty, facts, table, trouble, warnings } from '../widgets.js';

/** @import { HistoryPage, HistoryRow } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Record<string, string>} */
const TONES = { Allowed: 'good', Refused: 'bad', Failed: 'warn' };

/** @type {Record<string, string>} What a reply could show of a secret or a config map. */
const SHOWN = {
  Values: 'values shown', Metadata: 'names and metadata only', Redacted: 'values redacted', PartlyRedacted: 'some values redacted', Nothing: 'no content shown',
};

/**
 * @param {Record<string, string>} query
 * @returns {Promise<HistoryPage>}
 */
async function search(query) {
  return (await send('GET', `${OWN}history?${new URLSearchParams(query)}`)).json();
}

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
    el('details', {}, el('summary', {}, `${row.verb} ${target}`), about),
    row.service ?? row.cluster,
    [badge(row.open ? 'Was open' : `${row.outcome} ${row.code}`, TONES[row.outcome]), row.shown && el('div', { class: 'muted' }, SHOWN[row.shown] ?? row.shown),
      row.grants?.map((name) => linkTo('requests', name, name)), linkTo('requests', row.approval, row.approval ?? ''),
      linkTo('recordings', row.recording, 'Recording')],
  ];
}

/**
 * @param {HistoryPage} first
 * @param {Record<string, string>} query
 * @returns {Child}
 */
function draw(first, query) {
  const list = el('div', { class: 'stack' });
  /**
   * @param {HistoryRow[]} rows
   * @param {string | undefined} next
   * @returns {void}
   */
  function show(rows, next) {
    const older = next && button('Show older events', async () => {
      try {
        const page = await search({ ...query, continue: next });
        show([...rows, ...page.items], page.continue);
      } catch (error) {
        list.append(trouble(error));
      }
    });
    fill(list, rows.length > 0 ? table(['Time', 'User', 'Request', 'Where', 'Outcome'], rows, cells, rows.length) : empty(next ? 'None among the newest events.' : 'No event matches.'),
      older && el('div', {}, older));
  }
  show(first.items, first.continue);
  const counts = first.plot;
  const bars = counts?.allowed.map((allowed, i) => ({ from: new Date(Date.parse(counts.start) + i * counts.stepSeconds * 1000), allowed, refused: counts.refused[i] }));
  return [warnings(first.notes), counts && bars && card(`Requests every ${span(counts.stepSeconds)}`, plot(bars, { at: Infinity }, query.until ? '' : 'now')), card('', list)];
}

/**
 * @param {import('../live.js').Visit} visit Its name may be a user's.
 * @returns {Child}
 */
export function activityPage({ name }) {
  const user = new URLSearchParams(name).get('user') ?? '';
  /** @type {Record<string, string>} */
  let query = user ? { since: '24h', user } : { since: '24h' };
  const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const view = live(async () => ({ page: await search({ ...query, timeZone, plot: 'true' }), query }), (found) => draw(found.page, { ...found.query, timeZone }));
  const filter = form((values) => {
    query = Object.fromEntries(Object.entries({ ...values, refused: values.refused && 'true' }).filter(([, value]) => value));
    return view.refresh();
  }, el('div', { class: 'filters' },
    field('User', input('user', { value: user, placeholder: 'All that you may see' })), field('Cluster', input('cluster')),
    field('Namespace', input('namespace')), field('Verb', input('verb', {}, ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete'])),
    field('Resource', input('resource', {}, ['secrets', 'pods', 'pods/exec', 'deployments'])), field('Name', input('name')), field('Grant', input('grant')),
    field('Since', input('since', { value: '24h' }, ['1h', '24h', '7d', '30d'])), field('Until', input('until', { placeholder: 'Now, or 2026-03-01' }))),
  el('div', { class: 'toolbar' }, submit('Search'), checkbox('refused', 'Only refused requests')));
  return [card('', filter), view.element];
}
