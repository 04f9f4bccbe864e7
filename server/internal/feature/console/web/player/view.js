// Draws a screen, as text.

import { el, fill } from '../dom.js';
import { textOf, usedIn } from './lines.js';
import { PLAIN } from './pen.js';
import { MOST_COLUMNS, MOST_ROWS } from './screen.js';

/** @import { Cell, Line } from './lines.js' */
/** @import { Screen } from './screen.js' */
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
  const last = Math.max(usedIn(line) - 1, cursorAt);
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
 * @param {HTMLElement} element
 * @param {Screen} screen
 * @returns {string[]} A note on each thing that is not shown as it was.
 */
export function drawScreen(element, screen) {
  const cursorAt = screen.cursorShown ? Math.min(screen.x, screen.columns - 1) : -1;
  element.style.setProperty('--columns', String(screen.columns));
  let changes = 0;
  for (const line of screen.lines) line.forEach((cell, x) => { changes += Number(cell?.pen !== line[x - 1]?.pen || Boolean(cell?.wide)); });
  fill(element, screen.lines.map((line, y) => (changes > MOST_CHANGES ? el('div', {}, textOf(line)) : drawLine(line, y === screen.y ? cursorAt : -1))));
  const { dropped } = screen.scrollback;
  return [
    changes > MOST_CHANGES ? 'This screen has too many colours to draw, so it is shown without them.' : '',
    screen.tooLarge ? `The terminal was larger than ${MOST_COLUMNS} by ${MOST_ROWS} characters, so this may differ from what the user saw.` : '',
    dropped > 0 ? `The first ${dropped.toLocaleString()} lines that scrolled off are not kept here. Go back in time to see them, or download the recording.` : '',
  ].filter(Boolean);
}
