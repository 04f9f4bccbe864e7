// Offboarding a user, in the same steps as `gatehouse user offboard`.

import { OWN, Refusal, accessReport, create, list, searchHistory, send } from '../api.js';
import { el } from '../dom.js';
import { plainWords } from '../failures.js';
import { commandLine } from '../format.js';
import { dialog, tell } from '../forms.js';
import { live } from '../live.js';
import { nameOf } from '../users.js';
import { facts, notice, warnings } from '../widgets.js';

/** @import { Holding, User } from '../../types.js' */
/** @import { Child } from '../dom.js' */
/** @typedef {{left: Map<string, string>, notes: string[]}} Leftovers What is left is keyed by the command that removes it. */

const REASON = 'offboarded';

/** What a user can hold at the gateway, in the order in which it is ended, with the field that names its user. */
const KINDS = /** @type {const} */ ([
  ['Sessions', 'sessions', 'status.user'], ['Grants', 'grants', 'spec.user'], ['Tokens and logins', 'accesstokens', 'spec.user'],
  ['Certificates', 'certificates', 'status.user'], ['SSH keys', 'sshkeys', 'spec.user'], ['Passkeys', 'passkeys', 'spec.user'],
]);

/**
 * @param {User} user
 * @param {boolean} disabled
 * @returns {Promise<Response>}
 */
export function setDisabled({ metadata: { name, uid } }, disabled) {
  // With the UID, it fails if another user has taken the name since the page was drawn.
  return send('PATCH', `${OWN}users/${encodeURIComponent(name)}`, { metadata: { uid }, spec: { disabled } });
}

/**
 * @param {string} user
 * @param {typeof KINDS[number]} kind
 * @returns {Promise<string[]>} The names of those that have not ended.
 */
async function heldBy(user, [, resource, userField]) {
  /** @type {Holding[]} */
  const all = (await list(resource, userField, user)).items;
  return all.filter(({ status: { revoked, expiresAt, phase } }) => !revoked && !(expiresAt && Date.parse(expiresAt) <= Date.now())
    && (!phase || phase === 'Pending' || phase === 'Active')).map(({ metadata }) => metadata.name);
}

/**
 * It succeeds if the thing has ended already.
 * @param {string} resource
 * @param {string} name
 * @returns {Promise<void>}
 */
async function end(resource, name) {
  const path = `${resource}/${encodeURIComponent(name)}`;
  try {
    if (resource === 'grants') await create(`${path}/decision`, 'GrantDecision', { action: 'revoke', comment: REASON });
    else if (resource !== 'certificates') await send('DELETE', OWN + path);
    else await send('POST', `${OWN}certificaterevocations`, { apiVersion: 'gatehouse.auth/v1', kind: 'CertificateRevocation', metadata: { name }, spec: { reason: REASON } });
  } catch (error) {
    if (!(error instanceof Refusal && (error.code === 404 || error.code === 409))) throw error;
  }
}

/**
 * @param {string} user
 * @returns {Promise<Leftovers>}
 */
async function bindingsOf(user) {
  const { rights, report } = await accessReport({ user, use: 'false' });
  return {
    left: new Map(rights.flatMap(({ remove, binding, role, cluster }) => (remove
      ? [[commandLine(remove), `${binding} gives them ${role} in ${cluster || 'the clusters that come to match'}`]] : []))),
    notes: report.unread ? [`the bindings in ${report.unread.join(', ')} could not be read; offboard the user again once they can`] : [],
  };
}

/**
 * @param {string} user
 * @returns {Promise<Leftovers>} The service accounts for which they have minted a token.
 */
async function mintedBy(user) {
  /** @type {Leftovers} */
  const found = { left: new Map(), notes: [] };
  /** @type {Record<string, string>} */
  const query = { user, verb: 'create', resource: 'serviceaccounts', limit: '1000' };
  do {
    const page = await searchHistory(query);
    found.notes.push(...page.notes ?? []);
    for (const { cluster = '', namespace = '', name = '' } of page.items.filter((row) => row.code === 201 && row.subresource === 'token')) {
      found.left.set(commandLine(['kubectl', '--context', cluster, 'delete', 'serviceaccount', name, '-n', namespace]),
        `they minted a token of ${namespace}/${name} in ${cluster}; only deleting the account ends it early`);
    }
    query.continue = page.continue ?? '';
  } while (query.continue);
  return found;
}

/**
 * @param {string} title
 * @param {Promise<Leftovers>} search
 * @returns {Promise<Child>}
 */
async function leftovers(title, search) {
  /** @type {Leftovers} */
  const { left, notes } = await search.catch((/** @type {unknown} */ error) => ({ left: new Map(), notes: [`these are not known. ${plainWords(error)}`] }));
  return [
    el('h3', {}, title), warnings(notes),
    left.size > 0 ? el('pre', {}, [...left].map(([command, about]) => `# ${about.replaceAll('\n', ' ')}\n${command}\n`)) : notes.length === 0 && el('p', {}, 'None.'),
  ];
}

/**
 * @param {User} user
 * @returns {Promise<void>}
 */
async function offboard(user) {
  const name = nameOf(user);
  await setDisabled(user, true);
  /** @type {string[]} */
  const failures = [];
  // One that fails must not keep the others from being ended.
  for (const kind of KINDS) {
    /** @type {(error: unknown) => never[]} */
    const note = (error) => {
      failures.push(`${kind[0]}: ${plainWords(error)}`);
      return [];
    };
    for (const held of await heldBy(name, kind).catch(note)) await end(kind[1], held).catch(note);
  }
  tell(failures.length > 0 ? `${name} is disabled, but not fully offboarded` : `${name} is offboarded`,
    failures.length > 0
      ? notice('bad', el('strong', {}, 'Some things could not be ended. Fix the cause, and offboard the user again.'), [...new Set(failures)].map((text) => el('p', {}, text)))
      : el('p', {}, 'The user is disabled, and all that they held at the gateway has ended. Run the commands below to remove what they leave.'),
    await leftovers('Bindings that name them', bindingsOf(name)), await leftovers('Service account tokens that they minted', mintedBy(name)));
}

/**
 * @param {User} user
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
export function askToOffboard(user, refresh) {
  const open = new AbortController();
  const holdings = live(() => Promise.all(KINDS.map(async (kind) => (await heldBy(nameOf(user), kind)).length)),
    (counts) => facts(...KINDS.map(([label], i) => /** @type {[string, number]} */ ([label, counts[i]]))), open.signal);
  dialog({ title: `Offboard ${nameOf(user)}?`, label: 'Offboard', tone: 'danger', action: () => offboard(user).finally(refresh) },
    el('p', {}, 'This disables the user and ends all of the following for good. Enabling the user again brings none of it back.'), holdings.element,
  ).addEventListener('close', () => open.abort());
}
