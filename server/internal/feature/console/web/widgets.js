// The parts that pages are made of.

import { isForbidden, isOutage, messageOf } from './api.js';
import { byId, el, fill } from './dom.js';

/** @import { Offered, Reach } from '../types.js' */
/** @import { Child } from './dom.js' */

// More rows than this make a page slow, and nobody reads them.
const ROWS_AT_ONCE = 200;

/**
 * @param {Child} title
 * @param {...Child} body
 * @returns {HTMLElement}
 */
export function card(title, ...body) {
  return el('section', { class: 'card' }, title && el('h2', {}, title), body);
}

/**
 * @param {string} text
 * @param {string} [tone] good, bad or warn.
 * @returns {HTMLElement}
 */
export function badge(text, tone = '') {
  return el('span', { class: `badge ${tone}` }, text);
}

/**
 * @param {string[] | undefined} texts
 * @param {string} [otherwise]
 * @returns {Child}
 */
export function chips(texts, otherwise = '') {
  if (!texts?.length) return el('span', { class: 'muted' }, otherwise);
  return el('span', { class: 'chips' }, texts.map((text) => [el('code', {}, text), ' ']));
}

/**
 * @param {string} tone good, bad, warn, or empty.
 * @param {...Child} body
 * @returns {HTMLElement}
 */
export function notice(tone, ...body) {
  return el('div', { class: `notice ${tone}`, role: tone === 'bad' && 'alert' }, body);
}

/**
 * @param {string} text
 * @returns {string} A message of the API's, as a sentence.
 */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? '' : '.');
}

/**
 * @param {string[] | undefined} texts
 * @returns {Child}
 */
export function warnings(texts) {
  return texts?.map((text) => notice('warn', sentence(text)));
}

/**
 * Says why a part of a page is missing. Lacking a right is no fault.
 * @param {unknown} error
 * @returns {HTMLElement}
 */
export function trouble(error) {
  if (isForbidden(error)) return closed('They will want to know what the gateway said:', messageOf(error));
  return notice('bad', sentence(messageOf(error)), isOutage(error) && ' This page tries again by itself.');
}

/**
 * @param {Offered} right
 * @returns {HTMLElement} What stands in for a page that takes a right which the user lacks.
 */
export function lacking(right) {
  const [verb, object] = right.split(' ');
  return closed('You need this right on the gateway’s own API, and your credential’s scopes must allow it:', `${verb} on ${object}`);
}

/**
 * @param {string} advice
 * @param {string} detail
 * @returns {HTMLElement}
 */
function closed(advice, detail) {
  return el('div', { class: 'notice closed' }, el('strong', {}, 'This is not open to you.'),
    el('p', {}, 'An administrator can give you access. ', advice), el('p', { class: 'muted' }, detail));
}

/**
 * @param {Reach | undefined} reach
 * @param {string} what
 * @returns {Child} Says so if a list has only the user's own part.
 */
export function withheld(reach, what) {
  return reach === 'own' && notice('', `You see only your own ${what}. Those of other users are withheld.`);
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function empty(text) {
  return el('p', { class: 'empty' }, text);
}

/**
 * @param {...([string, Child] | false | '' | undefined)} pairs
 * @returns {HTMLElement}
 */
export function facts(...pairs) {
  return el('dl', {}, pairs.map((pair) => pair && [el('dt', {}, pair[0]), el('dd', {}, pair[1])]));
}

/**
 * @template T
 * @param {string[]} headings An empty one is that of a column of buttons.
 * @param {T[]} items
 * @param {(item: T) => Child[]} cells
 * @param {number} [atOnce]
 * @returns {HTMLElement}
 */
export function table(headings, items, cells, atOnce = ROWS_AT_ONCE) {
  const body = el('tbody', {});
  const more = el('button', { type: 'button', class: 'more', 'data-key': `more ${headings}`, onclick: extend });
  /** @returns {void} */
  function extend() {
    for (const item of items.slice(body.children.length, body.children.length + atOnce)) {
      body.append(el('tr', {}, cells(item).map((cell, i) => el('td', { 'data-label': headings[i] }, el('div', {}, cell)))));
    }
    more.dataset.rows = String(body.children.length);
    fill(more, `Show more (${items.length - body.children.length} left)`).hidden = body.children.length === items.length;
  }
  extend();
  const head = headings.map((text) => el('th', { scope: 'col' }, text || el('span', { class: 'unseen' }, 'Actions')));
  return el('div', { class: 'table' }, el('table', {}, el('thead', {}, el('tr', {}, head)), body), more);
}

/**
 * Tells of something that has been done.
 * @param {string} text
 * @returns {void}
 */
export function toast(text) {
  const message = el('div', {}, text);
  fill(byId('toast'), message);
  setTimeout(() => message.remove(), 6000);
}
