// The frame around the pages, and the choice of one by the address.

import { readAddress } from './address.js';
import { KEY, ask, ifForbidden, list } from './api.js';
import { byId, el, fill } from './dom.js';
import { plainWords } from './failures.js';
import { button, dialog } from './forms.js';
import { REDRAWN, every } from './live.js';
import { PAGES } from './pages.js';
import { lacking, notice, sentence, toast } from './widgets.js';

/** @import { Standing } from '../types.js' */

// In seconds. A hidden tab goes on asking, more seldom, since its title is how an approver learns of a request.
const PERIOD = 10;
const HIDDEN_PERIOD = 30;

/**
 * @param {Standing} standing
 * @param {(news?: string) => Promise<void>} restart
 * @returns {HTMLElement}
 */
function account({ user, ownsLogin }, restart) {
  /** @returns {Promise<void>} */
  async function signOut() {
    const { warning } = await ask('DELETE', 'session');
    localStorage.removeItem(KEY);
    await restart(warning || 'You have signed out.');
  }
  return el('div', { class: 'account' }, el('span', { class: 'name', title: user }, user), button('Sign out', () => {
    if (!ownsLogin) return signOut().catch((/** @type {unknown} */ error) => toast(plainWords(error)));
    dialog({ title: 'Sign out?', label: 'Sign out', action: signOut }, el('p', {}, 'Tokens and kubeconfigs that you made during this sign-in stop working too.'));
  }));
}

/**
 * @param {Standing} standing
 * @returns {Promise<number>} How many grants and approvals wait for the user's decision.
 */
async function countWaiting({ rights }) {
  const lists = await Promise.all(/** @type {const} */ (['grants', 'approvals'])
    .map((resource) => rights[`list ${resource}`] && list(resource).catch(ifForbidden(undefined))));
  return lists.flatMap((found) => found?.items ?? []).filter(({ status }) => status.actions?.includes('approve')).length;
}

/**
 * @param {string | undefined} news
 * @returns {HTMLElement}
 */
function banner(news) {
  const place = el('div', { class: 'stack', role: 'status' });
  return fill(place, news && notice('warn', el('div', { class: 'line' }, sentence(news), button('Dismiss', () => fill(place)))));
}

/**
 * @param {Standing} standing It is kept current.
 * @param {AbortSignal} signal Ends when something else is shown.
 * @param {(news?: string) => Promise<void>} restart
 * @param {string} [news]
 * @returns {void}
 */
export function showConsole(standing, signal, restart, news) {
  const [content, nav] = [el('div', { class: 'stack' }), el('nav', { 'aria-label': 'Pages' })];
  const count = el('span', { class: 'badge warn', title: 'Waiting for your decision', hidden: true });
  const told = banner(news);
  let [page, waiting, askedAt] = [PAGES[0], 0, 0];
  let visit = new AbortController();

  /** @returns {void} */
  function showWaiting() {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ''}${page.title} · Gatehouse`;
    fill(count, waiting).hidden = waiting === 0;
  }

  /** @returns {void} */
  function showPage() {
    const { path, name, params } = readAddress();
    /** @type {(candidate: typeof page) => boolean} */
    const isOpen = ({ needs }) => !needs || needs.some((right) => standing.rights[right]);
    page = PAGES.find((candidate) => candidate.path === path) ?? PAGES[0];
    visit.abort();
    visit = new AbortController();
    fill(nav, PAGES.filter(isOpen).map((each) => el('a', { href: `#/${each.path}`, 'aria-label': each.title, 'aria-current': each === page && 'page' },
      each.title, each.path === 'requests' && count)));
    showWaiting();
    fill(content, el('header', {}, el('h1', { tabindex: -1 }, page.title), el('p', { class: 'muted' }, page.about)),
      page.needs && !isOpen(page) ? lacking(page.needs[0]) : page.draw({ standing, signal: visit.signal, name, params }));
  }

  /** @returns {void} */
  function focusPage() {
    content.querySelector('h1')?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  /** @returns {Promise<void>} */
  async function followWaiting() {
    // The page itself tells of an outage.
    waiting = await countWaiting(standing).catch(() => waiting);
    if (!signal.aborted) showWaiting();
  }

  /** @returns {Promise<void>} */
  async function followStanding() {
    if (document.hidden && Date.now() - askedAt < HIDDEN_PERIOD * 1000) return;
    askedAt = Date.now();
    const now = await ask('GET', 'session').catch(() => standing);
    if (signal.aborted) return;
    if (!now.user) return 'temporary' in now ? undefined : restart('Your session has ended. Sign in again.');
    // Drawing a page again resets its forms and its player, so it is done only for a change that the page shows.
    /** @type {(of: Standing) => string} */
    const shown = ({ rights, clusters }) => JSON.stringify([rights, page.listsClusters && clusters]);
    const changed = shown(now) !== shown(standing);
    Object.assign(standing, { clusters: undefined }, now);
    if (changed) {
      visit.abort(REDRAWN);
      showPage();
    }
    await followWaiting();
  }

  fill(byId('app'), el('div', { class: 'frame' },
    button('Skip to the page', focusPage, { class: 'skip' }),
    el('aside', {},
      el('div', { class: 'brand' }, el('img', { src: '/icon.svg', alt: '', width: 26, height: 26 }), 'Gatehouse'), nav, account(standing, restart)),
    el('main', { class: 'stack' }, told, content)));
  addEventListener('hashchange', () => {
    for (const open of document.querySelectorAll('dialog')) open.close();
    fill(told);
    showPage();
    focusPage();
  }, { signal });
  addEventListener('decided', followWaiting, { signal });
  signal.addEventListener('abort', () => visit.abort());
  every(PERIOD, signal, followStanding);
  showPage();
  followWaiting();
}
