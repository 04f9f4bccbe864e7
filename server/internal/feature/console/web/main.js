// Finds out who is here, and shows the sign-in page or the console.

import { KEY, ask, messageOf } from './api.js';
import { keepTimes } from './format.js';
import { showConsole } from './shell.js';
import { finishSignOn, offerLink, showSignIn, takeArrival } from './signin.js';

/** @import { Standing, Stranger } from '../types.js' */

let shown = new AbortController();

/**
 * @param {string} [problem] Why the last step failed.
 * @returns {Promise<void>}
 */
async function start(problem) {
  shown.abort();
  const { signal } = shown = new AbortController();
  const arrival = takeArrival();
  /** @type {Standing | Stranger} */
  let standing = { provider: false };
  try {
    standing = await ask('GET', 'session');
    if (arrival.link) return await offerLink(standing, arrival.link, arrival.page, start);
    if (arrival.callback) {
      await finishSignOn(arrival.callback);
      standing = await ask('GET', 'session');
    }
  } catch (error) {
    problem = messageOf(error);
  }
  if (signal.aborted) return;
  if (!standing.user) return showSignIn(standing, (!arrival.link && !arrival.callback && standing.ended) || problem);
  addEventListener('signedout', () => start('Your session has ended. Sign in again.'), { signal });
  showConsole(standing, signal, start, problem);
}

addEventListener('hashchange', () => location.hash.startsWith('#link=') && start());
// Another tab has signed in or out, and this one must not go on under the old name.
addEventListener('storage', (event) => (event.key ?? KEY) === KEY && start());
keepTimes();
start();
