// The page of the gateway's users, for disabling and offboarding them.

import { linkTo } from '../address.js';
import { OWN, list, send } from '../api.js';
import { el } from '../dom.js';
import { filtered } from '../filtered.js';
import { when } from '../format.js';
import { button, dialog } from '../forms.js';
import { groupsOf, nameOf } from '../users.js';
import { badge, chips, notice, table, toast } from '../widgets.js';
import { askToOffboard, setDisabled } from './offboard.js';

/** @import { Standing, User } from '../../types.js' */
/** @import { Child } from '../dom.js' */

// In seconds. There can be many users.
const PERIOD = 15;

/**
 * @param {User} user
 * @returns {[label: string, tone: string, detail: Child]}
 */
function stateOf({ spec, status }) {
  if (spec.disabled) return ['Disabled', 'bad', ''];
  if (!spec.identity) return ['Active', 'good', ''];
  if (!status?.series) return ['Must sign in', 'warn', status?.refusal];
  return ['Active', 'good', ['confirmed by the provider ', when(status.confirmedAt)]];
}

/**
 * As `gatehouse user enable` does, it deletes a User that only shut its name out, which would stand in the way of a first sign-on.
 * @param {User} user
 * @returns {Promise<Response>}
 */
function enable(user) {
  const { metadata, spec } = user;
  const placeholder = metadata.annotations?.['gatehouse.auth/placeholder'] && !spec.identity && !spec.groups?.length;
  return placeholder || nameOf(user).startsWith('system:') ? send('DELETE', `${OWN}users/${encodeURIComponent(metadata.name)}`) : setDisabled(user, false);
}

/**
 * @param {User} user
 * @param {Child} warning
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function askToSwitch(user, warning, refresh) {
  const enables = Boolean(user.spec.disabled);
  const label = enables ? 'Enable' : 'Disable';
  dialog({
    title: `${label} ${nameOf(user)}?`, label, tone: enables ? 'primary' : 'danger',
    action: async () => {
      await (enables ? enable(user) : setDisabled(user, true));
      toast(`${nameOf(user)} is ${label.toLowerCase()}d.`);
      refresh();
    },
  }, el('p', {}, enables
    ? 'Their credentials work again, unless those have expired or been revoked.'
    : 'Every credential under this name stops working at once, and their open streams end. Enabling the user undoes this.'), warning);
}

/**
 * @param {User} user
 * @param {Standing} standing
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row(user, { rights, user: viewer }, refresh) {
  const name = nameOf(user);
  const [state, tone, detail] = stateOf(user);
  const warning = name === viewer && notice('warn', 'This is you. You will be signed out, and someone else must enable you again.');
  const label = user.spec.disabled ? 'Enable' : 'Disable';
  return [
    [el('strong', {}, name), name === viewer && [' ', badge('You')], el('div', { class: 'links' },
      rights['list history'] === 'all' && el('a', { href: linkTo('activity', { user: name, since: '30d' }), 'aria-label': `Activity of ${name}` }, 'Activity'),
      rights['get history'] && el('a', { href: linkTo('review', { user: name }), 'aria-label': `Roles of ${name}` }, 'Roles'))],
    chips(groupsOf(user), 'none'), [badge(state, tone), detail && el('div', { class: 'muted' }, detail)], when(user.metadata.creationTimestamp),
    rights['patch users'] && el('div', { class: 'actions' },
      button(label, () => askToSwitch(user, warning, refresh), { 'data-key': `${name} switch`, 'aria-label': `${label} ${name}` }),
      // The steps after the first would be refused to someone who has just disabled themselves.
      name !== viewer && button('Offboard', () => askToOffboard(user, refresh), { class: 'quiet-danger', 'data-key': `${name} offboard`, 'aria-label': `Offboard ${name}` })),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function usersPage(visit) {
  return filtered(visit, {
    label: 'Name, group or state', none: 'The gateway has no user yet.', period: PERIOD,
    load: async () => {
      const found = await list('users');
      found.items.sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
      return found;
    },
    texts: (user) => [nameOf(user), ...groupsOf(user), stateOf(user)[0]],
    draw: (items, refresh) => table(['User', 'Groups', 'State', 'Added', ''], items, (user) => row(user, visit.standing, refresh)),
  });
}
