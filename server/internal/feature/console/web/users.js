// Finds users by a part of their name, for the questions that the gateway answers only for a whole one.

import { linkTo } from './address.js';
import { ifForbidden, list } from './api.js';
import { el } from './dom.js';
import { userNameOf } from './format.js';
import { notice } from './widgets.js';

/** @import { Standing, User } from '../types.js' */
/** @import { Child } from './dom.js' */

const MOST_OFFERED = 20;

/**
 * @param {Standing} standing
 * @returns {Promise<User[]>} By name. It is empty for whoever may not list them.
 */
export async function knownUsers({ rights }) {
  const found = rights['list users'] && await list('users').catch(ifForbidden(undefined));
  return (found?.items ?? []).sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
}

/**
 * @param {User} user
 * @returns {string}
 */
export function nameOf({ metadata }) {
  return userNameOf(metadata.name);
}

/**
 * @param {User} user
 * @returns {string[]} The assigned ones, and the provider's.
 */
export function groupsOf({ spec, status }) {
  return [...new Set([...spec.groups ?? [], ...status?.groups ?? []])];
}

/**
 * @param {Standing} standing
 * @param {string | undefined} part
 * @returns {Promise<string[]>} The users who have it in their name. There is none if it is someone's whole name.
 */
export async function usersLike(standing, part) {
  if (!part) return [];
  const names = [...new Set([standing.user, ...(await knownUsers(standing)).map(nameOf)])];
  return names.includes(part) ? [] : names.filter((name) => name.toLowerCase().includes(part.toLowerCase()));
}

/**
 * @param {string} page
 * @param {Record<string, string>} question
 * @param {string[]} names
 * @returns {Child} Links to the same question about each of them.
 */
export function didYouMean(page, question, names) {
  return names.length > 0 && notice('', el('p', {}, `No user is called exactly “${question.user}”. Did you mean: `,
    names.slice(0, MOST_OFFERED).map((user, i) => [i > 0 && ', ', el('a', { href: linkTo(page, { ...question, user }) }, user)]),
    names.length > MOST_OFFERED && `, or one of ${names.length - MOST_OFFERED} more`, '?'));
}

/**
 * Asks about a user as they are written. If that finds nothing, and the text is a part of just one user's name, it asks about them.
 * @template Answer
 * @param {Standing} standing
 * @param {Record<string, string>} question
 * @param {(question: Record<string, string>) => Promise<Answer>} load
 * @param {(answer: Answer) => boolean} isEmpty
 * @returns {Promise<{answer: Answer, asked: Record<string, string>, others: string[]}>}
 */
export async function askAboutUser(standing, question, load, isEmpty) {
  const answer = await load(question);
  const others = isEmpty(answer) ? await usersLike(standing, question.user) : [];
  if (others.length !== 1) return { answer, asked: question, others };
  const asked = { ...question, user: others[0] };
  return { answer: await load(asked), asked, others: [] };
}

/**
 * @param {string} page
 * @param {Record<string, string>} question
 * @param {{asked: Record<string, string>, others: string[]}} result
 * @returns {Child} Says which user an answer of askAboutUser is about, unless that is the one who was written.
 */
export function whichUser(page, question, { asked, others }) {
  return asked.user === question.user ? didYouMean(page, question, others) : notice('', el('p', {}, 'This is for the user ', el('strong', {}, asked.user), '.'));
}
