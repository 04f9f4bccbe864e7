// Forms, their fields, and the dialogs that hold them.

import { remember } from './address.js';
import { byId, el, fill } from './dom.js';
import { clearFailure, faultIn, plainWords, showFailure } from './failures.js';
import { parseLength, span } from './format.js';
import { toast } from './widgets.js';

/** @import { Attributes, Child } from './dom.js' */
/** @typedef {(values: Record<string, string>) => Promise<void> | void} Action */

// The gateway's limit for a reason, a comment or a description.
export const TEXT_LIMIT = 'Up to 256 characters.';

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 * @returns {HTMLElement}
 */
export function field(label, control, hint) {
  return el('label', { class: 'field' }, el('span', {}, label), control, hint && el('small', {}, hint));
}

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 * @param {string[]} [suggestions]
 * @returns {Child}
 */
export function input(name, attributes = {}, suggestions = []) {
  const list = `suggestions-${crypto.randomUUID()}`;
  return [
    el('input', { name, list, autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false', ...attributes }),
    el('datalist', { id: list }, suggestions.map((value) => el('option', { value }))),
  ];
}

/**
 * Replaces what an input suggests.
 * @param {HTMLInputElement} control
 * @param {string[]} suggestions
 * @returns {void}
 */
export function suggest(control, suggestions) {
  if (control.list) fill(control.list, [...new Set(suggestions)].slice(0, 2000).map((value) => el('option', { value })));
}

/**
 * A field for any length of time. Read its value with lengthIn.
 * @param {string} label
 * @param {string} name
 * @param {number} usual In seconds, as is longest.
 * @param {number} longest
 * @returns {HTMLElement}
 */
export function lengthField(label, name, usual, longest) {
  const suggestions = [15 * 60, 3600, 4 * 3600, 8 * 3600, 86400, 7 * 86400, 30 * 86400].filter((seconds) => seconds < longest);
  return field(label, input(name, { required: true, value: span(Math.min(usual, longest)) }, [...suggestions, longest].map(span)),
    `Such as 2 min or 1 h 30 min. At most ${span(longest)}.`);
}

/**
 * @param {Record<string, string>} values
 * @param {string} name
 * @param {number} longest
 * @returns {string} The length, as the API takes it.
 */
export function lengthIn(values, name, longest) {
  const seconds = parseLength(values[name]);
  if (!(seconds >= 1)) throw faultIn(name, 'write a number and a unit, such as 45 min, 2 h or 3 d');
  if (seconds > longest) throw faultIn(name, `that is too long; the most is ${span(longest)}`);
  return `${Math.round(seconds)}s`;
}

/**
 * @param {string} name
 * @param {(string | [string, string])[]} options Each is a value, or a value and its label.
 * @param {string} [chosen]
 * @returns {HTMLSelectElement}
 */
export function select(name, options, chosen) {
  return el('select', { name }, options.map((option) => {
    const [value, label] = Array.isArray(option) ? option : [option, option];
    return el('option', { value, selected: value === chosen }, label);
  }));
}

/**
 * @param {string} name
 * @param {string} label
 * @param {Attributes} [attributes]
 * @returns {HTMLLabelElement}
 */
export function checkbox(name, label, attributes = {}) {
  return el('label', { class: 'check' }, el('input', { type: 'checkbox', name, ...attributes }), el('span', {}, label));
}

/**
 * @param {Element} parent
 * @param {string} name
 * @returns {HTMLInputElement}
 */
export function inputIn(parent, name) {
  const found = parent.querySelector(`[name=${name}]`);
  if (!(found instanceof HTMLInputElement)) throw new Error(`the page has no input "${name}"`);
  return found;
}

/**
 * @param {string} label
 * @param {string} [tone] primary, danger, or empty.
 * @returns {HTMLElement}
 */
export function submit(label, tone = 'primary') {
  return el('button', { type: 'submit', class: tone }, label);
}

/**
 * @param {string} label
 * @param {EventListener} onclick
 * @param {Attributes} [attributes]
 * @returns {HTMLElement}
 */
export function button(label, onclick, attributes = {}) {
  return el('button', { type: 'button', onclick, ...attributes }, label);
}

/**
 * A form runs one action at a time, on its trimmed values, and shows its failure.
 * @param {Action} action
 * @param {...Child} body
 * @returns {HTMLFormElement}
 */
export function form(action, ...body) {
  const element = el('form', {}, body, el('div', { class: 'failure' }));
  element.addEventListener('submit', async (event) => {
    event.preventDefault();
    if (element.ariaBusy === 'true') return;
    element.ariaBusy = 'true';
    clearFailure(element);
    try {
      await action(valuesOf(element));
    } catch (error) {
      // The user may have closed the form, or left its page, while it waited.
      if (element.isConnected) showFailure(element, error);
      else toast(`That has failed. ${plainWords(error)}`);
    }
    element.ariaBusy = 'false';
  });
  return element;
}

/**
 * @param {HTMLFormElement} element
 * @returns {Record<string, string>}
 */
export function valuesOf(element) {
  return Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()]));
}

/**
 * A form whose values are kept in the address.
 * @param {Record<string, string>} params What the address has now.
 * @param {Action} action
 * @param {...Child} body
 * @returns {HTMLFormElement}
 */
export function questionForm(params, action, ...body) {
  const element = form((values) => {
    remember(values, 'step');
    return action(values);
  }, body);
  for (const [name, value] of Object.entries(params)) {
    const control = element.elements.namedItem(name);
    if (control instanceof HTMLInputElement && control.type === 'checkbox') control.checked = true;
    else if (control instanceof HTMLInputElement || control instanceof HTMLSelectElement) control.value = value;
  }
  return element;
}

/**
 * Asks before an action. The dialog stays open if that fails; Escape closes it.
 * @param {{title: string, label: string, tone?: string, action: Action}} question
 * @param {...Child} body
 * @returns {HTMLDialogElement}
 */
export function dialog({ title, label, tone, action }, ...body) {
  const element = el('dialog', { 'aria-labelledby': 'dialog-title' });
  const cancel = button('Cancel', () => element.close());
  const progress = el('span', { class: 'muted', role: 'status' });
  let sending = false;
  /** @type {(now: boolean) => void} A request that has left cannot be called back, so nothing offers to. */
  const setSending = (now) => {
    sending = now;
    fill(cancel, now ? 'Close' : 'Cancel');
    fill(progress, now && 'Sending. Closing this does not cancel it.');
  };
  element.addEventListener('close', () => {
    element.remove();
    if (sending) toast('That was already sent, and may still take effect.');
  });
  const content = form(async (values) => {
    setSending(true);
    try {
      await action(values);
    } finally {
      setSending(false);
    }
    element.close();
  }, el('h2', { id: 'dialog-title' }, title), body);
  content.append(el('div', { class: 'buttons' }, progress, cancel, submit(label, tone)));
  byId('app').append(fill(element, content));
  element.showModal();
  return element;
}

/**
 * Shows something that is too long or too important for a toast.
 * @param {string} title
 * @param {...Child} body
 * @returns {void}
 */
export function tell(title, ...body) {
  const element = el('dialog', { 'aria-label': title, onclose: () => element.remove() });
  fill(byId('toast')); // An older message could contradict this one.
  const close = el('div', { class: 'buttons' }, button('Close', () => element.close(), { class: 'primary' }));
  byId('app').append(fill(element, el('div', { class: 'stack' }, el('h2', {}, title), body, close)));
  element.showModal();
}

/**
 * Keeps the second click of a double click from repeating an action, or from pressing what the first has put under the pointer.
 * @returns {void}
 */
export function ignoreDoubleClicks() {
  addEventListener('click', (event) => {
    if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest('button') || event.target.closest('.player, .more')) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}
