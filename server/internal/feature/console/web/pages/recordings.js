// The page of recordings, and that of one.

import { OWN, ask, brokenOff, list, send, warningsOf } from '../api.js';
import { download, el, fill } from '../dom.js';
import { filtered } from '../filtered.js';
import { size, span, targetOf, userOf, when } from '../format.js';
import { button } from '../forms.js';
import { live } from '../live.js';
import { readCast } from '../player/cast.js';
import { player } from '../player/player.js';
import { usersLike } from '../users.js';
import { badge, card, chips, facts, notice, table, warnings, withheld } from '../widgets.js';

/** @import { Recording, Standing, Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */

const MOST = 1000;
// An open recording is loaded again as it grows, up to this size, and once more when it ends.
const MOST_BYTES_FOLLOWED = 2 << 20;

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
 * @param {Standing} standing
 * @returns {Child[]}
 */
function row(recording, { rights, user }) {
  const { metadata, status: { session, command, bytes = 0 } } = recording;
  const mayPlay = rights['get recordings/cast'] === 'all' || (rights['get recordings/cast'] === 'own' && session.user === user);
  return [
    el('strong', {}, userOf(session)), [targetOf(session), el('div', { class: 'muted' }, session.cluster)],
    command ? el('code', { class: 'command', title: command }, command) : el('span', { class: 'muted' }, session.action.subresource),
    when(metadata.creationTimestamp), [lengthOf(recording), el('div', { class: 'muted' }, size(bytes))],
    mayPlay && el('a', {
      class: 'button', href: `#/recordings/${encodeURIComponent(metadata.name)}`, 'data-key': metadata.name,
      'aria-label': `Play the shell of ${session.user} in ${targetOf(session)}`,
    }, 'Play'),
  ];
}

/**
 * @param {Standing} standing
 * @param {string} filter
 * @returns {Promise<Warned<{items: Recording[]}>>} The newest, and beyond those the newest of the user whom the filter names.
 */
async function loadList(standing, filter) {
  const newest = await list('recordings', '', '', MOST);
  if (!newest.cut) return newest;
  const like = await usersLike(standing, filter);
  const older = filter ? (await list('recordings', 'status.session.user', like.length === 1 ? like[0] : filter, MOST)).items : [];
  const names = new Set(newest.items.map(({ metadata }) => metadata.name));
  return {
    items: [...newest.items, ...older.filter(({ metadata }) => !names.has(metadata.name))],
    warnings: [...newest.warnings, `these are the newest ${MOST}; to see older ones, filter by one user, or use gatehouse session recordings`],
  };
}

/**
 * @param {Recording} recording
 * @param {Child} save
 * @returns {HTMLElement}
 */
function aboutCard(recording, save) {
  const { metadata, status } = recording;
  return card('', facts(
    ['User', el('strong', {}, userOf(status.session))],
    ['Target', [`${targetOf(status.session)} on ${status.session.cluster}`, status.container && `, container ${status.container}`]],
    ['Began', `${new Date(metadata.creationTimestamp).toLocaleString()}, from ${status.session.clientAddress}`],
    ['Length', lengthOf(recording)],
    status.grants && ['Grants', chips(status.grants)],
    ['Holds', status.input ? 'output, and what was typed' : 'output only'],
    status.expiresAt && ['Deleted', when(status.expiresAt)],
  ), el('div', {}, save));
}

/**
 * @param {string} name As it stands in the address.
 * @param {AbortSignal} signal
 * @returns {Child}
 */
function recordingPage(name, signal) {
  /** @type {`${typeof OWN}recordings/${string}`} */
  const path = `${OWN}recordings/${name.replace(/[^\w.%-]/g, '')}`;
  // The player stays outside what is drawn anew, so that it keeps its place.
  const stage = el('div', { class: 'stack' });
  /** @type {ReturnType<typeof player> | undefined} */
  let playing;
  let loaded = { text: '', bytes: -1, warnings: /** @type {string[]} */ ([]) };

  /** @returns {Promise<Warned<Recording> & {behind: boolean}>} */
  async function load() {
    const recording = await ask('GET', path);
    const { bytes = 0, endedAt } = recording.status;
    if (!playing || (bytes !== loaded.bytes && (endedAt || bytes <= MOST_BYTES_FOLLOWED))) {
      const response = await send('GET', `${path}/cast`);
      const text = await response.text().catch(brokenOff);
      const cast = await readCast(text);
      loaded = { text, bytes, warnings: warningsOf(response) };
      if (playing) playing.extend(cast);
      else fill(stage, (playing = player(cast, signal)).element);
    }
    return { ...recording, warnings: loaded.warnings, behind: bytes !== loaded.bytes };
  }

  const view = live(load, (recording) => [
    warnings(recording.warnings.length === 0 && recording.status.incomplete ? [`a part is missing: ${recording.status.incomplete}`] : recording.warnings),
    recording.behind && notice('', 'The session has printed more since this was loaded. The rest is added when it ends.'),
    aboutCard(recording, button('Download the asciicast', () => download(`${recording.metadata.name}.cast`, loaded.text), { 'data-key': 'download' })),
  ], signal);
  return [el('p', {}, el('a', { href: '#/recordings' }, '← All recordings')), stage, view.element];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function recordingsPage(visit) {
  const { name, signal, standing } = visit;
  if (name) return recordingPage(name, signal);
  return [withheld(standing.rights['list recordings'], 'recordings'), filtered(visit, {
    label: 'User, pod or command', none: 'There is no recording that you may see.', load: (filter) => loadList(standing, filter),
    texts: ({ status }) => [userOf(status.session), targetOf(status.session), status.session.cluster, status.command],
    draw: (items) => table(['User', 'Target', 'Command', 'Began', 'Length', ''], items, (recording) => row(recording, standing)),
  })];
}
