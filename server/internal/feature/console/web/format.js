// Words for times, sizes and the API's objects.

import { el } from './dom.js';

/** @import { Selector, Session, Subject } from '../types.js' */

/**
 * @param {number} seconds
 * @returns {string} Its two largest units, such as "1 h 30 min".
 */
export function span(seconds) {
  const s = Math.round(seconds);
  /** @type {[number, string][]} */
  const parts = [[Math.floor(s / 86400), 'd'], [Math.floor(s / 3600) % 24, 'h'], [Math.floor(s / 60) % 60, 'min'], [s % 60, 's']];
  const first = parts.findIndex(([count]) => count > 0);
  return first < 0 ? '0 s' : parts.slice(first, first + 2).filter(([count]) => count > 0).map((part) => part.join(' ')).join(' ');
}

/**
 * @param {string} duration As Go writes one, such as "1h30m0s".
 * @returns {number}
 */
export function secondsOf(duration) {
  /** @type {Record<string, number>} */
  const units = { h: 3600, m: 60, s: 1, ms: 0.001 };
  return [...duration.matchAll(/([\d.]+)(ms|h|m|s)/g)].reduce((sum, [, count, unit]) => sum + Number(count) * units[unit], 0);
}

/**
 * @param {string} text As a person writes a length, such as "90m", "1 h 30 min" or "2 days".
 * @returns {number} Its seconds, or NaN.
 */
export function parseLength(text) {
  /** @type {Record<string, number>} */
  const units = { d: 86400, h: 3600, m: 60, s: 1 };
  const part = /(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])\s*/g;
  const lower = text.toLowerCase();
  if (lower.replace(part, '') !== '') return NaN;
  return [...lower.matchAll(part)].reduce((sum, [, count, unit]) => sum + Number(count) * units[unit[0]], 0);
}

/**
 * @param {string} moment
 * @returns {string}
 */
function relative(moment) {
  const ahead = (Date.parse(moment) - Date.now()) / 1000;
  const distance = Math.abs(ahead);
  if (ahead <= 0 && distance < 5) return 'just now';
  const unit = distance < 60 ? 1 : distance < 6 * 3600 ? 60 : 3600;
  const words = span(Math.round(distance / unit) * unit);
  return ahead > 0 ? `in ${words}` : `${words} ago`;
}

/**
 * @param {string | undefined} moment
 * @returns {HTMLElement | string} How far off it is, which keepTimes keeps true.
 */
export function when(moment) {
  return moment ? el('time', { datetime: moment, title: new Date(moment).toLocaleString() }, relative(moment)) : 'never';
}

/** @returns {void} */
export function keepTimes() {
  setInterval(() => {
    for (const time of document.querySelectorAll('time')) {
      const words = relative(time.dateTime);
      if (time.textContent !== words) time.textContent = words;
    }
  }, 1000);
}

/**
 * @param {number} bytes
 * @returns {string}
 */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1 << 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / (1 << 20)).toFixed(1)} MiB`;
}

/**
 * @param {Pick<Session['status'], 'user' | 'agent' | 'impersonatedUser'>} caller
 * @returns {string}
 */
export function userOf({ user, agent, impersonatedUser }) {
  return [user, agent && `(agent ${agent})`, impersonatedUser && `as ${impersonatedUser}`].filter(Boolean).join(' ');
}

/**
 * @param {Pick<Session['status'], 'action'>} session
 * @returns {string}
 */
export function targetOf({ action }) {
  return [action.namespace, action.resource, action.name, action.path].filter(Boolean).join('/');
}

/**
 * @param {string} credential Such as "token:" and a hash.
 * @returns {string}
 */
export function shortened(credential) {
  return credential.replace(/([0-9a-f]{12})[0-9a-f]{52}$/, '$1');
}

/**
 * @param {string} text
 * @returns {string[]} Its parts between commas and spaces.
 */
export function words(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}

/**
 * @param {Subject} subject
 * @returns {string}
 */
export function subjectOf({ kind, namespace, name }) {
  return `${kind.toLowerCase()} ${[namespace, name].filter(Boolean).join('/')}`;
}

/**
 * @param {string} kind Such as "clusters".
 * @param {string[]} [names]
 * @param {Selector} [selector]
 * @returns {string} Which of them a rule or a policy is for.
 */
export function selectionOf(kind, names, selector) {
  const terms = [
    ...Object.entries(selector?.matchLabels ?? {}).map((label) => label.join('=')),
    ...(selector?.matchExpressions ?? []).map(({ key, operator, values = [] }) => [key, operator, ...values].join(' ')),
  ];
  return names ? `${kind} ${names.join(', ')}` : terms.length > 0 ? `${kind} with ${terms.join(', ')}` : `all ${kind}`;
}

/**
 * @param {string[]} parts
 * @returns {string} A command that is safe to paste.
 */
export function commandLine(parts) {
  return parts.map((word) => (/^[\w/.:@+=,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
}

/**
 * @param {string} objectName A User's, in which "/" and "%" are escaped.
 * @returns {string} The name that they sign in under.
 */
export function userNameOf(objectName) {
  const escaped = objectName.match(/^gatehouse:escaped:(.*)$/s);
  return escaped ? decodeURIComponent(escaped[1].replaceAll('~', '%')) : objectName;
}
