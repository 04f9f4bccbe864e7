// The list of pages, in the order of the navigation.

import { accessPage } from './pages/access.js';
import { activityPage } from './pages/activity.js';
import { clustersPage } from './pages/clusters.js';
import { overviewPage } from './pages/overview.js';
import { passkeysPage } from './pages/passkeys.js';
import { recordingsPage } from './pages/recordings.js';
import { requestsPage } from './pages/requests.js';
import { reviewPage } from './pages/review.js';
import { rulesPage } from './pages/rules.js';
import { sessionsPage } from './pages/sessions.js';
import { tokensPage } from './pages/tokens.js';
import { usersPage } from './pages/users.js';
import { whoPage } from './pages/who.js';

/**
 * @typedef {object} Page
 * @property {string} path
 * @property {string} title
 * @property {string} about
 * @property {import('../types.js').Offered[]} [needs] It is offered to whoever has one of these rights.
 * @property {boolean} [listsClusters] It is drawn again when a cluster comes or goes.
 * @property {(visit: import('./live.js').Visit) => import('./dom.js').Child} draw
 */

/** @type {Page[]} */
export const PAGES = [
  { path: 'access', title: 'My access', draw: accessPage, listsClusters: true, about: 'Who you are to the gateway, and what you may do.' },
  {
    path: 'tokens', title: 'My tokens', draw: tokensPage, needs: ['list accesstokens'],
    about: 'Credentials for scripts and tools. Revoking one closes its streams at once.',
  },
  {
    path: 'passkeys', title: 'My passkeys', draw: passkeysPage, needs: ['list passkeys', 'create passkeytouches'],
    about: 'A second factor, for what a credential alone may not do.',
  },
  { path: 'clusters', title: 'Clusters', draw: clustersPage, needs: ['list clusters'], about: 'Where you have a right, or may ask for one.' },
  {
    path: 'requests', title: 'Requests', draw: requestsPage, needs: ['list grants', 'list approvals'],
    about: 'Ask for a role for a limited time, and decide the roles and the single writes that others ask for.',
  },
  {
    path: 'who', title: 'Who can', draw: whoPage, listsClusters: true, needs: ['create accessreviews', 'create resourceaccessreviews'],
    about: 'Who may do something, and which binding or rule decides it.',
  },
  {
    path: 'sessions', title: 'Live sessions', draw: sessionsPage, needs: ['list sessions'],
    about: 'Shells, logs, port-forwards and watches that are open now.',
  },
  { path: 'recordings', title: 'Recordings', draw: recordingsPage, needs: ['list recordings'], about: 'Shells that the gateway has recorded.' },
  { path: 'activity', title: 'Activity', draw: activityPage, needs: ['list history'], about: 'Who did what, from the gateway’s history.' },
  { path: 'users', title: 'Users', draw: usersPage, needs: ['list users'], about: 'The people and machines that the gateway knows.' },
  {
    path: 'rules', title: 'Rules', draw: rulesPage, needs: ['list denyrules', 'list admissionpolicies'],
    about: 'The deny rules and admission policies in force, and how often each has matched.',
  },
  {
    path: 'review', title: 'Access report', draw: reviewPage, needs: ['get history'],
    about: 'Each person’s roles, by which binding, and when they last used each.',
  },
  {
    path: 'overview', title: 'Overview', draw: overviewPage, needs: ['get /activity'],
    about: 'The requests that the gateway has allowed and refused.',
  },
];
