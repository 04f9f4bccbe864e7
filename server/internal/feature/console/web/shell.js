// The frame around the pages, and the choice of one by the URL.

import { KEY, ask, messageOf } from './api.js';
import { byId, el, fill } from './dom.js';
import { button, dialog } from './forms.js';
import { accessPage } from './pages/access.js';
import { activityPage } from './pages/activity.js';
import { clustersPage } from './pages/clusters.js';
import { overviewPage } from './pages/overview.js';
import { passkeysPage } from './pages/passkeys.js';
import { recordingsPage } from './pages/recordings.js';
import { requestsPage } from './pages/requests.js';
import { reviewPage } from './pages/review.js';
import { sessionsPage } from './pages/sessions.js';
import { tokensPage } from './pages/tokens.js';
import { whoPage } from './pages/who.js';
import { sentence, toast } from './widgets.js';

/** @import { Standing } from '../types.js' */

const PAGES = [
  { path: 'access', title: 'My access', about: 'Who you are to the gateway, and what you may do.', draw: accessPage },
  { path: 'tokens', title: 'My tokens', about: 'Credentials for scripts and tools. Revoking one closes its streams at once.', draw: tokensPage },
  { path: 'passkeys', title: 'My passkeys', about: 'A second factor, for what a credential alone may not do.', draw: passkeysPage },
  { path: 'clusters', title: 'Clusters', about: 'Where you have a right, or may ask for one.', draw: clustersPage },
  { path: 'requests', title: 'Requests', about: 'Ask for a role for a limited time, and decide the roles and the single writes that others ask for.', draw: requestsPage },
  { path: 'who', title: 'Who can', about: 'Who may do something, and which binding or rule decides it.', draw: whoPage },
  { path: 'sessions', title: 'Live sessions', about: 'Shells, logs, port-forwards and watches that are open now.', draw: sessionsPage },
  { path: 'recordings', title: 'Recordings', about: 'Shells that the gateway has recorded.', draw: recordingsPage },
  { path: 'activity', title: 'Activity', about: 'Who did what. Auditors see everyone’s requests, and other users their own.', draw: activityPage },
  { path: 'review', title: 'Access report', about: 'Each person’s roles, by which binding, and when they last used each.', draw: reviewPage },
  { path: 'overview', title: 'Overview', about: 'The requests that the gateway has allowed and refused.', draw: overviewPage },
];

/**
 * @param {Standing} standing
 * @param {(problem?: string) => Promise<void>} restart
 * @returns {HTMLElement}
 */
function account({ user, ownsLogin }, restart) {
  /** @returns {Promise<void>} */
  async function signOut() {
    const { warning } = await ask('DELETE', 'session');
    localStorage.removeItem(KEY);
    await restart(warning);
  }
  return el('div', { class: 'account' }, el('span', { class: 'name', title: user }, user), button('Sign out', () => {
    if (!ownsLogin) return signOut().catch((/** @type {unknown} */ error) => toast(sentence(messageOf(error))));
    dialog({ title: 'Sign out?', label: 'Sign out', action: signOut }, el('p', {}, 'Tokens and kubeconfigs that you made during this sign-in stop working too.'));
  }));
}

/**
 * @param {Standing} standing
 * @param {AbortSignal} signal Ends when something else is shown.
 * @param {(problem?: string) => Promise<void>} restart
 * @param {string} [problem]
 * @returns {void}
 */
export function showConsole(standing, signal, restart, problem) {
  const main = el('main', { class: 'stack' });
  const links = PAGES.map(({ path, title }) => el('a', { href: `#/${path}` }, title));
  let visit = new AbortController();

  /** @returns {void} */
  function showPage() {
    const [, path, name = ''] = location.hash.split('/');
    const page = PAGES.find((p) => p.path === path) ?? PAGES[0];
    visit.abort();
    visit = new AbortController();
    document.querySelector('dialog')?.close();
    fill(byId('toast'));
    document.title = `${page.title} · Gatehouse`;
    links.forEach((link, i) => { link.ariaCurrent = PAGES[i] === page ? 'page' : null; });
    fill(main, el('header', {}, el('h1', { tabindex: -1 }, page.title), el('p', { class: 'muted' }, page.about)),
      page.draw({ standing, signal: visit.signal, name }));
  }

  /** @returns {void} */
  function focusPage() {
    main.querySelector('h1')?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  fill(byId('app'), el('div', { class: 'frame' },
    button('Skip to the page', focusPage, { class: 'skip' }),
    el('aside', {},
      el('div', { class: 'brand' }, el('img', { src: '/icon.svg', alt: '', width: 26, height: 26 }), 'Gatehouse'),
      el('nav', { 'aria-label': 'Pages' }, links), account(standing, restart)),
    main));
  addEventListener('hashchange', () => {
    showPage();
    focusPage();
  }, { signal });
  signal.addEventListener('abort', () => visit.abort());
  showPage();
  if (problem) toast(sentence(problem));
}
