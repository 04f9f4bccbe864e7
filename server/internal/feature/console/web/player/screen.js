// A terminal's grid and cursor. No operation costs more than one screenful, whatever it is asked.

import { PLAIN } from './pen.js';

/** @typedef {{text: string, pen: import('./pen.js').Pen, wide?: boolean}} Cell The one after a wide cell has no text. */
/** @typedef {(Cell | undefined)[]} Line It may be shorter than the screen is wide. */

const MOST_COLUMNS = 500;
const MOST_ROWS = 200;
export const MOST_HISTORY = 2000;
const JOINING = /[\p{Mn}\p{Me}\u200d]/u;
const WIDE = /[\p{Emoji_Presentation}\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]/u;

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 * @returns {number}
 */
function clamp(value, least, most) {
  return Math.min(Math.max(Math.trunc(value) || 0, least), most);
}

export class Screen {
  columns = 0;
  rows = 0;
  /** The scrolling region's first and last lines. */
  top = 0;
  bottom = 0;
  /** @type {Line[]} */
  lines = [];
  /** @type {Line[] | undefined} The main screen, while the alternate one is shown. */
  main;
  /** @type {Line[]} What has scrolled off the main screen; the last MOST_HISTORY lines at least. */
  history = [];
  /** The column is one past the last while a wrap is due. */
  x = 0;
  y = 0;
  pen = PLAIN;
  saved = { x: 0, y: 0, pen: PLAIN };
  cursorShown = true;
  wraps = true;
  inserts = false;

  /**
   * @param {number} columns
   * @param {number} rows
   */
  constructor(columns, rows) {
    this.resize(columns, rows);
  }

  /**
   * Keeps the cursor's line in view, and does not wrap lines anew.
   * @param {number} columns
   * @param {number} rows
   * @returns {void}
   */
  resize(columns, rows) {
    [this.columns, this.rows] = [clamp(columns, 2, MOST_COLUMNS), clamp(rows, 1, MOST_ROWS)];
    this.y -= this.lines.splice(0, Math.max(this.y + 1 - this.rows, 0)).length;
    /** @type {(lines: Line[]) => Line[]} */
    const fitted = (lines) => Array.from({ length: this.rows }, (_, y) => lines[y]?.slice(0, this.columns) ?? []);
    [this.lines, this.main] = [fitted(this.lines), this.main && fitted(this.main)];
    [this.top, this.bottom] = [0, this.rows - 1];
    this.moveTo(this.x, this.y);
  }

  /**
   * @param {number} x
   * @param {number} y
   * @returns {void}
   */
  moveTo(x, y) {
    [this.x, this.y] = [clamp(x, 0, this.columns - 1), clamp(y, 0, this.rows - 1)];
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  put(character) {
    const ascii = character <= '~';
    if (!ascii && JOINING.test(character)) {
      const before = this.lines[this.y][this.x - 1];
      if (before?.text && before.text.length < 8) this.lines[this.y][this.x - 1] = { ...before, text: before.text + character };
      return;
    }
    const width = !ascii && WIDE.test(character) ? 2 : 1;
    if (this.x + width > this.columns) {
      this.x = this.wraps ? 0 : this.columns - width;
      if (this.wraps) this.lineFeed();
    }
    if (this.inserts) this.insertCells(width);
    const line = this.lines[this.y];
    if (line[this.x - 1]?.wide) line[this.x - 1] = undefined;
    line[this.x++] = { text: character, pen: this.pen, wide: width === 2 };
    if (width === 2) line[this.x++] = { text: '', pen: this.pen };
  }

  /** @returns {void} */
  lineFeed() {
    if (this.y === this.bottom) this.scroll(1);
    else this.y = Math.min(this.y + 1, this.rows - 1);
  }

  /** @returns {void} */
  reverseFeed() {
    if (this.y === this.top) this.scroll(-1);
    else this.y = Math.max(this.y - 1, 0);
  }

  /**
   * Moves the lines of the scrolling region up, or by a negative count down.
   * @param {number} count
   * @param {number} [from] The first line that moves.
   * @returns {void}
   */
  scroll(count, from = this.top) {
    if (from < this.top || from > this.bottom) return;
    const fresh = Array.from({ length: Math.min(Math.abs(count), this.bottom + 1 - from) }, () => this.blankLine());
    const last = this.bottom + 1 - fresh.length;
    const gone = this.lines.splice(count > 0 ? from : last, fresh.length);
    this.lines.splice(count > 0 ? last : from, 0, ...fresh);
    if (count > 0 && from === 0 && !this.main && this.history.push(...gone) > 2 * MOST_HISTORY) this.history = this.history.slice(-MOST_HISTORY);
  }

  /**
   * @param {number} top
   * @param {number} bottom
   * @returns {void}
   */
  setRegion(top, bottom) {
    const last = Math.min(bottom, this.rows - 1);
    if (top >= last) return;
    [this.top, this.bottom] = [top, last];
    this.moveTo(0, 0);
  }

  /** @returns {Cell | undefined} What erasing leaves: the present background. */
  blank() {
    return this.pen.background ? { text: ' ', pen: { background: this.pen.background } } : undefined;
  }

  /**
   * @param {number} count
   * @returns {Line}
   */
  blanks(count) {
    /** @type {Line} */
    const cells = Array(count);
    return cells.fill(this.blank());
  }

  /** @returns {Line} */
  blankLine() {
    return this.pen.background ? this.blanks(this.columns) : [];
  }

  /**
   * @param {number} from
   * @param {number} to The first column that is kept.
   * @returns {void}
   */
  eraseCells(from, to) {
    const line = this.lines[this.y];
    line.length = this.columns;
    line.fill(this.blank(), from, to);
  }

  /**
   * @param {number} from
   * @param {number} to The first line that is kept.
   * @returns {void}
   */
  eraseLines(from, to) {
    for (let y = from; y < to; y++) this.lines[y] = this.blankLine();
  }

  /**
   * @param {number} count
   * @returns {void}
   */
  insertCells(count) {
    const line = this.lines[this.y];
    line.splice(this.x, 0, ...this.blanks(Math.min(count, this.columns)));
    line.length = Math.min(line.length, this.columns);
  }

  /**
   * @param {number} count
   * @returns {void}
   */
  deleteCells(count) {
    this.lines[this.y].splice(this.x, count);
  }

  /** @returns {void} */
  save() {
    this.saved = { x: this.x, y: this.y, pen: this.pen };
  }

  /** @returns {void} */
  restore() {
    this.moveTo(this.saved.x, this.saved.y);
    this.pen = this.saved.pen;
  }

  /**
   * @param {boolean} alternate
   * @returns {void}
   */
  switchTo(alternate) {
    if (alternate && !this.main) [this.main, this.lines] = [this.lines, this.lines.map(() => [])];
    else if (!alternate && this.main) [this.lines, this.main] = [this.main, undefined];
  }
}
