// The page of recordings, and that of one.

import { OWN, ask, list, send, warningsOf } from '../api.js';
import { download, el } from '../dom.js';
import { size, span, targetOf, userOf, when } from '../format.js';
import { button } from '../forms.js';
import { live } from '../live.js';
import { readCast } from '../player/cast.js';
import { player } from '../player/player.js';
import { badge, card, chips, facts, table, warnings } from '../widgets.js';
import { userList } from './userlist.js';

/** @import { Recording } from '../../types.js' */
/** @import { Child } from '../dom.js' */

const MOST = 1000;

/**
 * @param {Recording} recording
 * @returns {Child}
 */
function lengthOf({ metadata, status }) {
  return [
    status.endedAt ? span((Date.parse(status.endedAt) - Date.parse(metadata.creationTimestamp)) / 1000) : badge('Recording', 'good'),
    status.incomplete && [' ', badge('Incomplete', 'warn')],
  ];
}

/**
 * @param {Recording} recording
 * @returns {Child[]}
 */
function row(recording) {
  const { metadata, status: { session, bytes = 0 } } = recording;
  return [
    el('strong', {}, userOf(session)), [targetOf(session), el('div', { class: 'muted' }, session.cluster)],
    when(metadata.creationTimestamp), lengthOf(recording), size(bytes),
    el('a', { class: 'button', href: `#/recordings/${encodeURIComponent(metadata.name)}`, 'aria-label': `Play the shell of ${session.user} in ${targetOf(session)}` }, 'Play'),
  ];
}

/**
 * @param {string} name As it stands in the URL.
 * @param {AbortSignal} signal
 * @returns {Child}
 */
function recordingPage(name, signal) {
  /** @type {`${typeof OWN}recordings/${string}`} */
  const path = `${OWN}recordings/${name.replace(/[^\w.%-]/g, '')}`;
  let text = '';
  /** @type {import('../player/cast.js').Cast} */
  let cast;
  const view = live(async () => {
    const recording = await ask('GET', path);
    const response = await send('GET', `${path}/cast`);
    text = await response.text().catch(() => Promise.reject(new Error('the recording broke off as it was loaded; try again')));
    cast = await readCast(text);
    return { ...recording, warnings: warningsOf(response) };
  }, (recording) => {
    const { metadata, status } = recording;
    return [
      warnings(recording.warnings.length === 0 && status.incomplete ? [`a part is missing: ${status.incomplete}`] : recording.warnings),
      player(cast, signal),
      card('', facts(
        ['User', el('strong', {}, userOf(status.session))],
        ['Target', [`${targetOf(status.session)} on ${status.session.cluster}`, status.container && `, container ${status.container}`]],
        ['Began', `${new Date(metadata.creationTimestamp).toLocaleString()}, from ${status.session.clientAddress}`],
        ['Length', lengthOf(recording)],
        status.grants && ['Grants', chips(status.grants)],
        ['Holds', status.input ? 'output, and what was typed' : 'output only'],
        status.expiresAt && ['Deleted', when(status.expiresAt)],
      ), el('div', {}, button('Download the asciicast', () => download(`${metadata.name}.cast`, text)))),
    ];
  });
  return [el('p', {}, el('a', { href: '#/recordings' }, '← All recordings')), view.element];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function recordingsPage({ name, signal }) {
  if (name) return recordingPage(name, signal);
  return userList((user) => list('recordings', 'status.session.user', user, MOST), 'There is no recording that you may see.',
    (items) => table(['User', 'Target', 'Began', 'Length', 'Size', ''], items, row));
}
