// The page of the clusters in which the user has a right, or may ask for one.

import { create, list } from '../api.js';
import { el } from '../dom.js';
import { plainWords } from '../failures.js';
import { filtered } from '../filtered.js';
import { secondsOf, span, when } from '../format.js';
import { button } from '../forms.js';
import { badge, chips, table, toast } from '../widgets.js';
import { askForGrant, mayAsk } from './requestform.js';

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
    toast(plainWords(error));
  }
}

/**
 * @param {Cluster} cluster
 * @param {boolean} asks Whether the user may ask for a grant at all.
 * @returns {Child[]}
 */
function row(cluster, asks) {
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
    asks && status.access && status.connected && spec?.grants?.enabled !== false &&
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
export function clustersPage(visit) {
  return filtered(visit, {
    label: 'Name or label', none: 'There is no cluster in which you have a right, or may ask for one.', load,
    texts: (cluster) => [cluster.metadata.name, ...labelsOf(cluster)],
    draw: (items) => table(['Cluster', 'State', 'Version', 'Labels', 'Your access', ''], items, (cluster) => row(cluster, mayAsk(visit.standing))),
  });
}
