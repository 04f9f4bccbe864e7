// Signing in, by a one-time link or with the identity provider.

import { KEY, Refusal, ask } from './api.js';
import { byId, el, fill } from './dom.js';
import { button, form, submit } from './forms.js';
import { notice, sentence } from './widgets.js';

/** @import { Standing, Stranger } from '../types.js' */
/** @import { Child } from './dom.js' */

const PENDING = 'sign-on';

/**
 * Takes a code out of the address bar, and so out of the tab's history.
 * @returns {{link?: string, page?: string, callback?: URLSearchParams}}
 */
export function takeArrival() {
  const { hash, pathname, search } = location;
  if (pathname !== '/callback' && !hash.startsWith('#link=')) return {};
  history.replaceState(null, '', '/');
  if (pathname === '/callback') return { callback: new URLSearchParams(search) };
  const [link, page] = hash.slice('#link='.length).split('&page=');
  return { link: link || 'none', page };
}

/** @returns {Promise<void>} */
async function startSignOn() {
  const { url, state, codeVerifier } = await ask('POST', 'session/start');
  sessionStorage.setItem(PENDING, JSON.stringify({ state, codeVerifier, page: location.hash }));
  location.assign(url);
}

/**
 * @param {URLSearchParams} callback
 * @returns {Promise<void>}
 */
export async function finishSignOn(callback) {
  /** @type {{state?: string, codeVerifier?: string, page?: string}} */
  const { state, codeVerifier, page } = JSON.parse(sessionStorage.getItem(PENDING) ?? '{}');
  // Before the provider's error is shown, since anyone can write one into a URL.
  if (!state || state !== callback.get('state')) throw new Refusal(400, 'This sign-in was not begun in this tab, or has been used. Start again.');
  sessionStorage.removeItem(PENDING);
  // The gateway answers a provider's error with what to do, and logs it for the operator.
  const outcome = { code: callback.get('code'), error: callback.get('error'), errorDescription: callback.get('error_description') };
  localStorage.setItem(KEY, (await ask('POST', 'session/finish', { state, codeVerifier, ...outcome })).key);
  history.replaceState(null, '', '/' + page);
}

/**
 * @param {string} title
 * @param {...Child} body
 * @returns {void}
 */
function showGate(title, ...body) {
  document.title = `${title} · Gatehouse`;
  const page = el('main', { class: 'gate card' }, el('img', { src: '/icon.svg', alt: '', width: 44, height: 44 }), el('h1', {}, title), body);
  fill(byId('app'), page).querySelector('button')?.focus();
}

/**
 * @param {Standing | Stranger} standing
 * @param {string} [problem]
 * @returns {void}
 */
export function showSignIn({ provider }, problem) {
  showGate('Sign in to Gatehouse',
    problem && notice('warn', sentence(problem)),
    provider && form(startSignOn, submit('Sign in with your identity provider')),
    el('p', { class: 'muted' }, provider ? 'Or run this' : 'Run this', ' with a kubeconfig of the gateway, and open the link that it prints:'),
    el('pre', {}, 'gatehouse console'));
}

/**
 * Asks before it follows a link, since any page can lead a browser to one of its own.
 * @param {Standing | Stranger} standing
 * @param {string} code
 * @param {string | undefined} page Is shown afterwards.
 * @param {() => Promise<void>} restart
 * @returns {Promise<void>}
 */
export async function offerLink({ user, ownsLogin }, code, page, restart) {
  const offer = await ask('POST', 'session/offer', { code });
  if (page) history.replaceState(null, '', `/#/${page}`);
  // A page about one credential or one request works in any session of its user, so that need not end.
  if (page?.includes('/') && user === offer.user && ownsLogin) return restart();
  /** @returns {Promise<void>} */
  async function follow() {
    localStorage.setItem(KEY, (await ask('POST', 'session/link', { code })).key);
    await restart();
  }
  showGate('Sign in with this link?',
    el('p', {}, 'It signs you in as ', el('strong', {}, offer.user), '. Go on only if you asked for it yourself.'),
    user && notice('warn', el('p', {}, 'That ends your session as ', el('strong', {}, user), ownsLogin ? ', and the tokens that you made during it.' : '.')),
    form(follow, submit('Sign in'), button('Cancel', () => restart())));
}
