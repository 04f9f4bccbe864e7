// The gateway's refusals in plain words, and beside the field that each is about.

import { Refusal, messageOf } from './api.js';
import { el, fill } from './dom.js';
import { notice, sentence } from './widgets.js';

/** @import { Cause } from '../types.js' */

/**
 * @param {unknown} error
 * @returns {string} Its cause, without the names of resources and verbs that Kubernetes puts before that.
 */
export function plainWords(error) {
  if (error instanceof Refusal && error.causes.length > 0) return error.causes.map(faultOf).join(' ');
  return sentence(messageOf(error)
    .replace(/^.*? refused by Gatehouse for [^:]*: /s, 'you may not do this: ')
    .replace(/^[\w.]+( "[^"]*")? is forbidden: /, '')
    .replace(/^Operation cannot be fulfilled on [\w.]+ "[^"]*": /, '')
    .replace(/^[\w.]+ "[^"]*" not found$/, 'it no longer exists'));
}

/**
 * @param {Cause} cause
 * @returns {string}
 */
function faultOf({ message = '' }) {
  const invalid = message.match(/^(?:Invalid|Unsupported) value: ("(?:[^"\\]|\\.)*"|[^:]*): (.*)$/s);
  if (invalid) {
    const [, value, fault] = invalid;
    const subject = value.length > 2 && value.length <= 60 ? value : 'it';
    return sentence(/^(must|is|needs|may|has|holds|cannot) /.test(fault) ? `${subject} ${fault}` : `${fault} (${value.slice(0, 60)})`);
  }
  return sentence(message
    .replace(/^Too long: may not be more than (\d+) characters?$/, 'this is too long; use at most $1 characters')
    .replace(/^Too long: .*/s, 'this is too long')
    .replace(/^Required value$/, 'this is needed')
    .replace(/^(Required value|Forbidden): /, ''));
}

/**
 * @param {string} field The name of a form's control.
 * @param {string} message
 * @returns {Refusal} A fault that the page itself has found.
 */
export function faultIn(field, message) {
  return new Refusal(422, message, [{ field, message }]);
}

/**
 * @param {unknown} error
 * @returns {Cause[]}
 */
function causesOf(error) {
  if (!(error instanceof Refusal)) return [];
  const parameter = error.code === 400 && error.message.match(/^(\w+): (.*)$/s);
  return parameter ? [{ field: parameter[1], message: parameter[2] }] : error.causes;
}

/**
 * @param {HTMLFormElement} form
 * @returns {void}
 */
export function clearFailure(form) {
  for (const fault of form.querySelectorAll('.fault')) fault.remove();
  for (const control of form.querySelectorAll('[aria-invalid]')) control.ariaInvalid = null;
  for (const place of form.querySelectorAll('.failure')) fill(place);
}

/**
 * A control is named after the last part of its field in the API, so "spec.scopes[1]" is "scopes".
 * @param {HTMLFormElement} form
 * @param {unknown} error
 * @returns {void}
 */
export function showFailure(form, error) {
  clearFailure(form);
  const causes = causesOf(error);
  const unplaced = causes.filter((cause) => {
    const control = form.elements.namedItem(cause.field?.match(/(\w+)(\[\d+\])?$/)?.[1] ?? '');
    const field = control instanceof HTMLElement && control.closest('.field');
    if (!field) return true;
    control.ariaInvalid = 'true';
    field.append(el('small', { class: 'fault', role: 'alert' }, faultOf(cause)));
    return false;
  });
  const rest = causes.length > 0 ? unplaced.map(faultOf).join(' ') : plainWords(error);
  const place = form.querySelector('.failure');
  if (rest && place) fill(place, notice('bad', rest)).scrollIntoView({ block: 'nearest' });
  const first = form.querySelector('[aria-invalid]');
  if (first instanceof HTMLElement) first.focus();
}
