// The page of the user's own tokens.

import { OWN, create, list, send } from '../api.js';
import { el, fill } from '../dom.js';
import { when, words } from '../format.js';
import { button, dialog, field, input, select } from '../forms.js';
import { live } from '../live.js';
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
function askForToken({ clusters = [], ownsLogin }, made) {
  dialog({
    title: 'New token', label: 'Create the token',
    action: async ({ description, ttl, scopes, cluster }) => made(
      await create('accesstokens', 'AccessToken', { description, ttl, scopes: words(scopes), clusters: words(cluster) })),
  },
  field('Description', input('description', { placeholder: 'What it is for', maxlength: 200 })),
  el('div', { class: 'fields' },
    field('Lasts', select('ttl', [['1h', '1 hour'], ['8h', '8 hours'], ['24h', '1 day'], ['168h', '7 days'], ['720h', '30 days']], '8h')),
    field('Cluster', select('cluster', [['', 'All'], ...clusters]))),
  field('Scopes', input('scopes', { placeholder: 'role:view:shop' }), 'Without scopes it has all of your rights.'),
  el('p', { class: 'muted' }, ownsLogin ? 'It also ends when you sign out.' : 'It also ends with the credential that you signed in with.'));
}

/**
 * @param {AccessToken} token
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row({ metadata: { name }, spec, status }, refresh) {
  const short = name.slice(0, 12);
  /** @returns {Promise<void>} */
  async function revoke() {
    await send('DELETE', `${OWN}accesstokens/${name}`);
    toast(`The token ${short} is revoked.`);
    refresh();
  }
  return [
    [el('div', {}, spec.description, spec.login && [' ', badge('Login')], spec.agent && [' ', badge(`Agent ${spec.agent}`)]), el('code', { class: 'muted', title: name }, short)],
    chips([...spec.scopes ?? [], ...(spec.clusters ?? []).map((cluster) => `cluster ${cluster}`)], 'none'),
    when(status.lastUsedAt), when(status.expiresAt),
    button('Revoke', () => dialog({ title: `Revoke the token ${short}?`, label: 'Revoke', tone: 'danger', action: revoke },
      el('p', {}, 'It stops working at once, and so do the tokens and the console sessions that were made with it.')),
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
  // A login stands for its short-lived tokens, which come and go.
  /** @type {() => Promise<AccessToken[]>} */
  const load = async () => (await list('accesstokens', 'spec.user', standing.user)).items.filter((token) => !token.status.login);
  /** @type {import('../live.js').Live} */
  const view = live(load, (items) => card('', items.length === 0
    ? empty('You have no tokens.')
    : table(['Token', 'Limits', 'Last used', 'Expires', ''], items, (token) => row(token, view.refresh))), signal);
  return [
    el('div', { class: 'toolbar' }, button('New token', () => askForToken(standing, (token) => {
      fill(fresh, secretOf(token));
      view.refresh();
    }), { class: 'primary' })),
    fresh, view.element,
  ];
}
