// A terminal's lines: their text, wrapping them anew, and keeping those that leave the screen.

import { PLAIN } from './pen.js';

/** @typedef {{text: string, pen: import('./pen.js').Pen, wide?: boolean}} Cell The one after a wide cell has no text. */
/** @typedef {(Cell | undefined)[] & {wrapped?: boolean}} Line It may be shorter than the screen is wide. A wrapped one goes on in the next. */
/** @typedef {{x: number, y: number}} Place */

const MOST_SCROLLBACK = 20_000;
/** @type {Cell} */
const SPACE = { text: ' ', pen: PLAIN };

/**
 * @param {Line} line
 * @returns {number} The column after its last cell.
 */
export function usedIn(line) {
  return line.findLastIndex(Boolean) + 1;
}

/**
 * @param {Line} line
 * @returns {string}
 */
export function textOf(line) {
  return Array.from(line.slice(0, usedIn(line)), (cell) => cell?.text ?? ' ').join('');
}

/**
 * Wraps lines for another width, as a terminal does when its window is resized.
 * @param {Line[]} lines
 * @param {number} columns
 * @param {Place} cursor
 * @returns {{lines: Line[], cursor: Place}} The cursor is on the same character.
 */
export function rewrap(lines, columns, cursor) {
  /** @type {Line[]} */
  const result = [[]];
  let moved = cursor;
  lines.forEach((line, y) => {
    const used = usedIn(line);
    let current = result[result.length - 1];
    for (let x = 0; x < used; x++) {
      if (current.length + (line[x]?.wide ? 2 : 1) > columns) {
        current.wrapped = true;
        result.push(current = []);
      }
      if (y === cursor.y && x === cursor.x) moved = { x: current.length, y: result.length - 1 };
      current.push(line[x] ?? SPACE); // A gap, as a tab leaves it, may come to lie at the end of a row.
    }
    if (y === cursor.y && cursor.x >= used) moved = { x: Math.min(current.length + cursor.x - used, columns), y: result.length - 1 };
    if (!line.wrapped && y < lines.length - 1) result.push([]);
  });
  return { lines: result, cursor: moved };
}

/** The lines that have left the screen. It keeps no colours, of which there could be millions. */
export class Scrollback {
  /** @type {string[]} Each ends in a line break, unless it was wrapped. */
  #lines = [];
  #total = 0;

  /**
   * @param {Line[]} lines
   * @returns {void}
   */
  add(lines) {
    for (const line of lines) this.#lines.push(line.wrapped ? textOf(line) : textOf(line).trimEnd() + '\n');
    this.#total += lines.length;
    if (this.#lines.length > 2 * MOST_SCROLLBACK) this.#lines = this.lines;
  }

  /** @returns {string[]} The newest. */
  get lines() {
    return this.#lines.slice(-MOST_SCROLLBACK);
  }

  /** @returns {number} */
  get total() {
    return this.#total;
  }

  /** @returns {number} How many older ones are not kept. */
  get dropped() {
    return Math.max(this.#total - MOST_SCROLLBACK, 0);
  }
}
