// The page of the clusters in which the user has a right, or may ask for one.

import { create, list, messageOf } from '../api.js';
import { el, fill } from '../dom.js';
import { secondsOf, span, when } from '../format.js';
import { button, field, input } from '../forms.js';
import { live } from '../live.js';
import { badge, card, chips, empty, sentence, table, toast, warnings } from '../widgets.js';
import { askForGrant } from './requestform.js';

/** @import { Cluster } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Cluster} cluster
 * @returns {string[]}
 */
function labelsOf({ metadata }) {
  return Object.entries(metadata.labels ?? {}).map((pair) => pair.join('=')).sort();
}

/**
 * @param {string} name
 * @returns {Promise<void>}
 */
async function requestAccess(name) {
  try {
    askForGrant({ ...(await create('grantoffers', 'GrantOffer')).status, clusters: [name] }, async () => { location.hash = '#/requests'; });
  } catch (error) {
    toast(sentence(messageOf(error)));
  }
}

/**
 * @param {Cluster} cluster
 * @returns {Child[]}
 */
function row(cluster) {
  const { metadata: { name }, spec, status } = cluster;
  const lag = secondsOf(status.mirrorAge ?? '0s');
  return [
    [el('strong', {}, name), status.expiresAt && el('div', { class: 'muted' }, 'is removed ', when(status.expiresAt))],
    status.connected ? badge('connected', 'good') : [
      badge('not connected', 'warn'),
      el('div', { class: 'muted' }, status.lastSeen ? ['last seen ', when(status.lastSeen)] : status.message),
      lag > 0 && Boolean(status.connectors) && el('div', { class: 'muted' }, `its RBAC was read ${span(lag)} ago`),
    ],
    status.version, chips(labelsOf(cluster), 'none'),
    status.access === 'Granted' ? 'You have rights' : el('span', { class: 'muted' }, status.access ? 'On request' : 'None'),
    status.access && status.connected && spec?.grants?.enabled !== false &&
      button('Request access', () => requestAccess(name), { 'data-key': name, 'aria-label': `Request access to ${name}` }),
  ];
}

/**
 * @returns {Promise<import('../../types.js').Warned<{items: Cluster[]}>>} By name, and without what changes every second.
 */
async function load() {
  const found = await list('clusters');
  found.items.sort((a, b) => a.metadata.name.localeCompare(b.metadata.name));
  for (const { status } of found.items) {
    if (status.connected) delete status.lastSeen;
  }
  return found;
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function clustersPage({ signal }) {
  const rows = card('');
  /** @type {Cluster[]} */
  let all = [];
  let words = [''];
  /** @returns {HTMLElement} */
  function draw() {
    const matching = all.filter((cluster) => words.every((word) => [cluster.metadata.name, ...labelsOf(cluster)].join(' ').toLowerCase().includes(word)));
    return fill(rows, matching.length > 0
      ? table(['Cluster', 'State', 'Version', 'Labels', 'Your access', ''], matching, row)
      : empty(all.length > 0 ? 'No cluster has that in its name or its labels.' : 'There is no cluster in which you have a right, or may ask for one.'));
  }
  /** @type {EventListener} */
  const oninput = ({ target }) => {
    if (target instanceof HTMLInputElement) words = target.value.toLowerCase().split(/\s+/);
    draw();
  };
  const view = live(load, (found) => {
    all = found.items;
    return [warnings(found.warnings), draw()];
  }, signal);
  return [el('div', { class: 'toolbar' }, field('Name or label', input('filter', { placeholder: 'env=prod', oninput }))), view.element];
}
