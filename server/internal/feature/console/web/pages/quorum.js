// Who has approved a grant or an approval, and who is still needed.

import { el } from '../dom.js';
import { subjectOf, when } from '../format.js';
import { badge, chips } from '../widgets.js';

/** @import { Approvers, Vote } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Vote} vote
 * @returns {HTMLElement}
 */
export function voteOf({ by, at, comment, passkey }) {
  return el('div', {}, by, ' ', when(at), passkey && [' ', badge('Passkey', 'good')], comment && [': ', el('q', {}, comment)]);
}

/**
 * @param {{votes?: Vote[], needed?: Approvers[]}} status
 * @param {Child} [owner] Is needed too.
 * @returns {([string, Child] | false)[]} Pairs for facts.
 */
export function quorumOf({ votes = [], needed = [] }, owner) {
  const entries = needed.map(({ count, subjects }) => el('div', {}, `${count} of `, chips(subjects.map(subjectOf))));
  return [votes.length > 0 && ['Approved by', votes.map(voteOf)], (entries.length > 0 || Boolean(owner)) && ['Still needs', [owner, entries]]];
}
