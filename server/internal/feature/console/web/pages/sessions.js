// The page of open streams.

import { OWN, list, send } from '../api.js';
import { el } from '../dom.js';
import { shortened, targetOf, userOf, when } from '../format.js';
import { button, dialog } from '../forms.js';
import { badge, table, toast } from '../widgets.js';
import { userList } from './userlist.js';

/** @import { Session } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Session} session
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row({ metadata, status }, refresh) {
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
    button('Kill', () => dialog({ title: 'Kill this session?', label: 'Kill', tone: 'danger', action: kill },
      el('p', {}, `The ${kind} of ${userOf(status)} on ${targetOf(status)} ends at once.`),
      el('p', { class: 'muted' }, 'Its client may open another. To prevent that, revoke its credential.')),
    { class: 'quiet-danger', 'data-key': metadata.name, 'aria-label': `Kill the ${kind} of ${status.user}` }),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function sessionsPage({ signal }) {
  return userList((user) => list('sessions', 'status.user', user), 'No session that you may see is open.',
    (items, refresh) => table(['User', 'Kind', 'Target', 'From', 'Began', ''], items, (session) => row(session, refresh)), signal);
}
