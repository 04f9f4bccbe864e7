// The page of the user's own tokens.

import { OWN, create, list, namespacesOf, send } from '../api.js';
import { el, fill } from '../dom.js';
import { when, words } from '../format.js';
import { TEXT_LIMIT, button, dialog, field, input, inputIn, lengthField, lengthIn, select, suggest, tell } from '../forms.js';
import { REDRAWN, live } from '../live.js';
import { badge, card, chips, empty, notice, table, toast, warnings } from '../widgets.js';

/** @import { AccessToken, IssuedToken, Standing, Warned } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Warned<IssuedToken>} token
 * @returns {Child}
 */
function secretOf({ status, warnings: texts }) {
  const secret = el('pre', { class: 'secret' }, status.token);
  /** @returns {Promise<void>} */
  function copy() {
    getSelection()?.selectAllChildren(secret);
    return navigator.clipboard.writeText(status.token).then(() => toast('Copied.'), () => toast('The token is selected; copy it by hand.'));
  }
  return [
    notice('good', el('strong', {}, 'Copy the token now. It is not shown again.'), el('div', { class: 'toolbar' }, secret, button('Copy', copy))),
    warnings(texts),
  ];
}

/**
 * @param {Standing} standing
 * @param {(token: Warned<IssuedToken>) => void} made
 * @returns {void}
 */
function askForToken({ clusters = [], ownsLogin, maxTokenSeconds }, made) {
  const cluster = select('clusters', [['', 'All'], ...clusters]);
  const doubt = el('span', { class: 'doubt', role: 'status' });
  /** @type {string[] | undefined} The user's, if they are known. */
  let namespaces;

  /** @returns {void} */
  function checkNamespaces() {
    const named = words(inputIn(shown, 'scopes').value).flatMap((scope) => scope.match(/^role:.+:([^:*!]+)(?::!)?$/)?.[1] ?? []);
    const unknown = named.filter((namespace) => namespaces && !namespaces.includes(namespace));
    fill(doubt, unknown.length > 0 && ` Check the spelling: you see no namespace ${unknown.join(' or ')}.`);
  }

  /** @returns {Promise<void>} */
  async function offerScopes() {
    // These are only hints, so they may fail, and a large fleet is not asked.
    const asked = cluster.value ? [cluster.value] : clusters;
    namespaces = asked.length > 10 ? undefined : await Promise.all(asked.map(namespacesOf)).then((all) => all.flat(), () => undefined);
    suggest(inputIn(shown, 'scopes'), ['*', ...namespaces ?? []].flatMap((namespace) => [`role:view:${namespace}`, `role:edit:${namespace}`]));
    checkNamespaces();
  }

  const shown = dialog({
    title: 'New token', label: 'Create the token',
    action: async (values) => made(await create('accesstokens', 'AccessToken', {
      description: values.description, ttl: lengthIn(values, 'ttl', maxTokenSeconds), scopes: words(values.scopes), clusters: words(values.clusters),
    })),
  },
  field('Description', input('description', { placeholder: 'What it is for' }), TEXT_LIMIT),
  el('div', { class: 'fields' }, lengthField('Lasts', 'ttl', 8 * 3600, maxTokenSeconds), field('Cluster', cluster)),
  field('Scopes', input('scopes', { placeholder: 'role:view:shop', oninput: checkNamespaces }), ['Without scopes it has all of your rights.', doubt]),
  el('p', { class: 'muted' }, ownsLogin ? 'It also ends when you sign out.' : 'It also ends with the credential that you signed in with.'));
  cluster.addEventListener('change', offerScopes);
  offerScopes();
}

/**
 * @param {AccessToken} token
 * @param {Standing} standing
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row({ metadata: { name }, spec, status }, { credentials, rights }, refresh) {
  const inUse = credentials.includes(`token:${name}`);
  const short = name.slice(0, 12);
  /** @returns {Promise<void>} */
  async function revoke() {
    await send('DELETE', `${OWN}accesstokens/${name}`);
    toast(`The token ${short} is revoked.`);
    refresh();
  }
  return [
    [el('div', {}, spec.description, inUse && [' ', badge('This session', 'warn')], spec.login && [' ', badge('Login')],
      spec.agent && [' ', badge(`Agent ${spec.agent}`)]), el('code', { class: 'muted', title: name }, short)],
    chips([...spec.scopes ?? [], ...(spec.clusters ?? []).map((cluster) => `cluster ${cluster}`)], 'none'),
    when(status.lastUsedAt), when(status.expiresAt),
    rights['delete accesstokens'] && button('Revoke', () => dialog({ title: `Revoke the token ${short}?`, label: 'Revoke', tone: 'danger', action: revoke },
      el('p', {}, 'It stops working at once, and so do the tokens and the console sessions that were made with it.'),
      inUse && notice('warn', 'You are signed in with this token. Revoking it signs you out.')),
    { class: 'quiet-danger', 'data-key': name, 'aria-label': `Revoke the token ${short}` }),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function tokensPage({ standing, signal }) {
  if (!standing.ownsTokens) {
    return notice('closed', el('strong', {}, 'You have no tokens of your own.'),
      el('p', {}, `Tokens belong to the gateway's Users, and ${standing.user} is signed in as none. To issue one for a User, run:`),
      el('pre', {}, 'gatehouse token create --user NAME'));
  }
  const fresh = el('div', { class: 'stack' });
  let freshName = '';
  signal.addEventListener('abort', () => signal.reason === REDRAWN && fresh.hasChildNodes() && tell('Your new token', fresh));
  /** @returns {Promise<AccessToken[]>} */
  async function load() {
    const offered = freshName;
    const { items } = await list('accesstokens', 'spec.user', standing.user);
    // A secret is offered only while it works, whoever has revoked it.
    const works = items.some(({ metadata, status }) => metadata.name === offered && Date.parse(status.expiresAt) > Date.now());
    if (!works && offered === freshName) fill(fresh);
    // A login stands for its short-lived tokens, which come and go.
    return items.filter((token) => !token.status.login);
  }
  /** @type {import('../live.js').Live} */
  const view = live(load, (items) => card('', items.length === 0
    ? empty('You have no tokens.')
    : table(['Token', 'Limits', 'Last used', 'Expires', ''], items, (token) => row(token, standing, view.refresh))), signal);
  /** @type {(token: Warned<IssuedToken>) => void} */
  const made = (token) => {
    if (signal.aborted) return tell('Your new token', secretOf(token));
    freshName = token.metadata.name;
    fill(fresh, secretOf(token));
    view.refresh();
  };
  return [
    standing.rights['create accesstokens']
      ? el('div', { class: 'toolbar' }, button('New token', () => askForToken(standing, made), { class: 'primary' }))
      : notice('', 'The credential that you signed in with may not make tokens.'),
    fresh, view.element,
  ];
}
