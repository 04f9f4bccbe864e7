// Finds out who is here, and shows the sign-in page or the console.

import { KEY, ask, isOutage, messageOf } from './api.js';
import { keepTimes } from './format.js';
import { ignoreDoubleClicks } from './forms.js';
import { every } from './live.js';
import { showConsole } from './shell.js';
import { finishSignOn, offerLink, showSignIn, takeArrival } from './signin.js';

/** @import { Standing, Stranger } from '../types.js' */

let shown = new AbortController();

/**
 * @param {string} [news] What has just happened to the session. It stays until the user dismisses it or leaves the page.
 * @returns {Promise<void>}
 */
async function start(news) {
  shown.abort();
  const { signal } = shown = new AbortController();
  const arrival = takeArrival();
  const arrives = Boolean(arrival.link ?? arrival.callback);
  /** @type {Standing | Stranger} */
  let standing = { provider: false };
  let problem = '';
  try {
    standing = await ask('GET', 'session');
    if (arrival.link) return await offerLink(standing, arrival.link, arrival.page, start);
    if (arrival.callback) {
      await finishSignOn(arrival.callback);
      standing = await ask('GET', 'session');
    }
  } catch (error) {
    problem = messageOf(error);
    // The browser may well have a session, which only the outage hides.
    if (isOutage(error) && !arrives && !signal.aborted) every(5, signal, () => start(news));
  }
  if (signal.aborted) return;
  if ('temporary' in standing && !arrives) every(5, signal, () => start(news));
  if (!standing.user) return showSignIn(standing, (!arrives && standing.ended) || problem || news);
  addEventListener('signedout', () => start('Your session has ended. Sign in again.'), { signal });
  showConsole(standing, signal, start, problem || news);
}

addEventListener('hashchange', () => location.hash.startsWith('#link=') && start());
// Tabs share one session, so this one must not go on under the old name.
addEventListener('storage', ({ key, newValue }) => (key ?? KEY) === KEY
  && start(newValue ? 'You have signed in in another tab. This tab now uses that session.' : 'You have signed out in another tab.'));
ignoreDoubleClicks();
keepTimes();
start();
