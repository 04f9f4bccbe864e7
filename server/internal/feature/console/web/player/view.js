// Draws a screen, as text.

import { el, fill } from '../dom.js';
import { PLAIN } from './pen.js';
import { MOST_HISTORY } from './screen.js';

/** @import { Cell, Line, Screen } from './screen.js' */
/** @typedef {Cell & {cursor: boolean}} Run */

/** @type {(keyof Cell['pen'])[]} */
const FLAGS = ['bold', 'faint', 'italic', 'underline', 'struck'];
// A screen that changes its pen more often is drawn without colours, or its author could stall the page.
const MOST_CHANGES = 5000;

/**
 * @param {Run} run
 * @returns {HTMLElement}
 */
function drawRun({ text, pen, wide, cursor }) {
  const span = el('span', { class: [...FLAGS.filter((flag) => pen[flag]), wide && 'wide', cursor && 'cursor'].filter(Boolean).join(' ') || undefined }, text);
  span.style.color = (pen.inverse ? pen.background ?? 'var(--terminal)' : pen.color) ?? '';
  span.style.backgroundColor = (pen.inverse ? pen.color ?? 'var(--terminal-text)' : pen.background) ?? '';
  return span;
}

/**
 * @param {Line} line
 * @param {number} cursorAt Negative if the cursor is elsewhere.
 * @returns {HTMLElement}
 */
function drawLine(line, cursorAt) {
  /** @type {Run[]} */
  const runs = [];
  const last = Math.max(line.findLastIndex(Boolean), cursorAt);
  for (let x = 0; x <= last; x++) {
    if (line[x - 1]?.wide && !line[x]?.text) continue;
    const cell = { pen: PLAIN, ...line[x], text: line[x]?.text || ' ', cursor: x === cursorAt };
    const run = runs.at(-1);
    if (run?.pen === cell.pen && !(run.wide || run.cursor || cell.wide || cell.cursor)) run.text += cell.text;
    else runs.push(cell);
  }
  return el('div', {}, runs.map(drawRun));
}

/**
 * @param {Line} line
 * @returns {string}
 */
function textOf(line) {
  return Array.from(line, (cell) => cell?.text ?? ' ').join('').trimEnd();
}

/**
 * @param {HTMLElement} element
 * @param {Screen} screen
 * @returns {void}
 */
export function drawScreen(element, screen) {
  const cursorAt = screen.cursorShown ? Math.min(screen.x, screen.columns - 1) : -1;
  element.style.setProperty('--columns', String(screen.columns));
  let changes = 0;
  for (const line of screen.lines) line.forEach((cell, x) => { changes += Number(cell?.pen !== line[x - 1]?.pen || Boolean(cell?.wide)); });
  fill(element, screen.lines.map((line, y) => (changes > MOST_CHANGES ? el('div', {}, textOf(line)) : drawLine(line, y === screen.y ? cursorAt : -1))));
}

/**
 * Draws the lines that have scrolled off, without their colours, of which there could be a million.
 * @param {HTMLElement} element
 * @param {Screen} screen
 * @returns {void}
 */
export function drawHistory(element, screen) {
  fill(element, screen.history.slice(-MOST_HISTORY).map(textOf).join('\n') || 'None so far.');
}
