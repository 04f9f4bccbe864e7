// The page of open streams.

import { OWN, list, send } from '../api.js';
import { el } from '../dom.js';
import { filtered } from '../filtered.js';
import { shortened, targetOf, userOf, when } from '../format.js';
import { button, dialog } from '../forms.js';
import { badge, table, toast, withheld } from '../widgets.js';

/** @import { Session, Standing } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Session} session
 * @param {Standing} standing
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row({ metadata, status }, { rights, user }, refresh) {
  const mayKill = rights['delete sessions'] === 'all' || (rights['delete sessions'] === 'own' && status.user === user);
  const kind = status.action.subresource ?? status.action.verb;
  /** @returns {Promise<void>} */
  async function kill() {
    await send('DELETE', `${OWN}sessions/${encodeURIComponent(metadata.name)}`);
    toast(`The ${kind} of ${status.user} has been killed.`);
    refresh();
  }
  return [
    [el('strong', {}, userOf(status)), el('div', { class: 'muted' }, shortened(status.credential))],
    badge(kind, kind === 'exec' || kind === 'attach' ? 'warn' : ''),
    [targetOf(status), el('div', { class: 'muted' }, status.service ? `service ${status.service}` : status.cluster)],
    status.clientAddress, when(metadata.creationTimestamp),
    mayKill && button('Kill', () => dialog({ title: 'Kill this session?', label: 'Kill', tone: 'danger', action: kill },
      el('p', {}, `The ${kind} of ${userOf(status)} on ${targetOf(status)} ends at once.`),
      el('p', { class: 'muted' }, 'Its client may open another. To prevent that, revoke its credential.')),
    { class: 'quiet-danger', 'data-key': metadata.name, 'aria-label': `Kill the ${kind} of ${status.user}` }),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function sessionsPage(visit) {
  return [withheld(visit.standing.rights['list sessions'], 'sessions'), filtered(visit, {
    label: 'User, pod or cluster', none: 'No session that you may see is open.', load: () => list('sessions'),
    texts: ({ status }) => [userOf(status), targetOf(status), status.action.subresource, status.service ?? status.cluster, status.clientAddress],
    draw: (items, refresh) => table(['User', 'Kind', 'Target', 'From', 'Began', ''], items, (session) => row(session, visit.standing, refresh)),
  })];
}
