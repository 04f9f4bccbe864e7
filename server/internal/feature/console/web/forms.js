// Forms, their fields, and the dialogs that hold them.

import { messageOf } from './api.js';
import { byId, el, fill } from './dom.js';
import { notice, sentence } from './widgets.js';

/** @import { Attributes, Child } from './dom.js' */
/** @typedef {(values: Record<string, string>) => Promise<void> | void} Action */

/**
 * @param {string} label
 * @param {Child} control
 * @param {string} [hint]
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
  const list = suggestions.length > 0 && `${name}-suggestions`;
  return [
    el('input', { name, list, autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false', ...attributes }),
    list && el('datalist', { id: list }, suggestions.map((value) => el('option', { value }))),
  ];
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
  const failure = el('div', { class: 'failure' });
  const element = el('form', {}, body, failure);
  element.addEventListener('submit', async (event) => {
    event.preventDefault();
    if (element.ariaBusy === 'true') return;
    element.ariaBusy = 'true';
    fill(failure);
    try {
      await action(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()])));
    } catch (error) {
      fill(failure, notice('bad', sentence(messageOf(error)))).scrollIntoView({ block: 'nearest' });
    }
    element.ariaBusy = 'false';
  });
  return element;
}

/**
 * Asks before an action. The dialog stays open if that fails; Escape closes it.
 * @param {{title: string, label: string, tone?: string, action: Action}} question
 * @param {...Child} body
 * @returns {HTMLDialogElement}
 */
export function dialog({ title, label, tone, action }, ...body) {
  const element = el('dialog', { 'aria-labelledby': 'dialog-title', onclose: () => element.remove() });
  const buttons = el('div', { class: 'buttons' }, button('Cancel', () => element.close()), submit(label, tone));
  const content = form(async (values) => {
    await action(values);
    element.close();
  }, el('h2', { id: 'dialog-title' }, title), body);
  content.append(buttons);
  byId('app').append(fill(element, content));
  element.showModal();
  return element;
}
