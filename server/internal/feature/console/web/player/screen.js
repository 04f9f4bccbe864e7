// A terminal's grid and cursor. No operation costs more than one screenful, whatever it is asked.
// Where terminals differ, it does as tmux does, which the tests compare it with.

import { Scrollback, rewrap, usedIn } from './lines.js';
import { PLAIN } from './pen.js';

/** @import { Cell, Line } from './lines.js' */

export const MOST_COLUMNS = 500;
export const MOST_ROWS = 200;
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
  /** @type {{lines: Line[], columns: number, x: number, y: number, pen: Cell['pen']} | undefined} The main screen, while the alternate one is shown. */
  main;
  /** Whether the real terminal is larger than this one can be. */
  tooLarge = false;
  /** @type {boolean[]} By column. */
  tabStops = [];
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
   * @param {Scrollback} [scrollback]
   */
  constructor(columns, rows, scrollback = new Scrollback()) {
    this.scrollback = scrollback;
    this.resize(columns, rows);
  }

  /**
   * Loses no text of the main screen. The alternate one is cut, since its program draws it anew.
   * @param {number} columns
   * @param {number} rows
   * @returns {void}
   */
  resize(columns, rows) {
    const before = this.columns;
    [this.columns, this.rows] = [clamp(columns, 2, MOST_COLUMNS), clamp(rows, 1, MOST_ROWS)];
    this.tooLarge = columns > MOST_COLUMNS || rows > MOST_ROWS;
    if (this.columns !== before) this.tabStops = Array.from({ length: this.columns }, (_, x) => x % 8 === 0);
    [this.top, this.bottom] = [0, this.rows - 1];
    if (!this.main) return this.#fitMain();
    this.y -= this.lines.splice(0, Math.max(this.y + 1 - this.rows, 0)).length;
    this.lines = Array.from({ length: this.rows }, (_, y) => this.lines[y]?.slice(0, this.columns) ?? []);
    this.moveTo(this.x, this.y);
  }

  /**
   * Wraps the main screen for the present size, and keeps the cursor's line in view.
   * @returns {void}
   */
  #fitMain() {
    const { lines, cursor } = rewrap(this.lines, this.columns, { x: this.x, y: this.y });
    lines.length = Math.max(lines.findLastIndex((line) => usedIn(line) > 0), cursor.y) + 1;
    const above = clamp(lines.length - this.rows, 0, cursor.y);
    this.scrollback.add([...lines.slice(0, above), ...lines.slice(above + this.rows)]);
    this.lines = Array.from({ length: this.rows }, (_, y) => lines[above + y] ?? []);
    [this.x, this.y] = [cursor.x, cursor.y - above];
  }

  /**
   * A tab never wraps, and never takes the cursor back from the margin, where a wrap is due.
   * @returns {void}
   */
  tab() {
    const next = this.tabStops.indexOf(true, this.x + 1);
    this.x = next < 0 ? Math.max(this.x, this.columns - 1) : next;
  }

  /** @returns {void} */
  backTab() {
    this.x = Math.max(this.tabStops.lastIndexOf(true, Math.max(Math.min(this.x, this.columns - 1) - 1, 0)), 0);
  }

  /** @returns {void} */
  backspace() {
    if (this.x > 0) this.x--;
    else if (this.lines[this.y - 1]?.wrapped) this.moveTo(this.columns - 1, this.y - 1);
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
      const at = this.x - (this.lines[this.y][this.x - 2]?.wide ? 2 : 1);
      const before = this.lines[this.y][at];
      if (before?.text && before.text.length < 8) this.lines[this.y][at] = { ...before, text: before.text + character };
      return;
    }
    const width = !ascii && WIDE.test(character) ? 2 : 1;
    if (this.x + width > this.columns) {
      this.x = this.wraps ? 0 : this.columns - width;
      if (this.wraps) {
        this.lines[this.y].wrapped = true;
        this.lineFeed();
      }
    }
    if (this.inserts) this.insertCells(width);
    const line = this.lines[this.y];
    if (line[this.x - 1]?.wide) line[this.x - 1] = undefined;
    if (line[this.x + width - 1]?.wide) line[this.x + width] = undefined;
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
   * @returns {void}
   */
  scroll(count) {
    const gone = this.shiftLines(count, this.top);
    if (count > 0 && !this.main) this.scrollback.add(gone);
  }

  /**
   * @param {number} count As for scroll.
   * @param {number} from The first line that moves.
   * @returns {Line[]} Those that have left the region.
   */
  shiftLines(count, from) {
    if (from < this.top || from > this.bottom) return [];
    const fresh = Array.from({ length: Math.min(Math.abs(count), this.bottom + 1 - from) }, () => this.blankLine());
    const last = this.bottom + 1 - fresh.length;
    const gone = this.lines.splice(count > 0 ? from : last, fresh.length);
    this.lines.splice(count > 0 ? last : from, 0, ...fresh);
    return gone;
  }

  /**
   * What `clear` takes off the screen stays in the scrollback.
   * @returns {void}
   */
  clear() {
    if (!this.main) this.scrollback.add(this.lines.slice(0, this.lines.findLastIndex((line) => usedIn(line) > 0) + 1));
    this.eraseLines(0, this.rows);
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
    if (from === 0 && to >= this.columns) return this.eraseLines(this.y, this.y + 1);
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
    if (from < to && from > 0) this.lines[from - 1].wrapped = false;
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
   * @param {boolean} keepsCursor Whether the main screen gets its cursor back.
   * @returns {void}
   */
  switchTo(alternate, keepsCursor) {
    if (alternate && !this.main) {
      this.main = { lines: this.lines, columns: this.columns, x: this.x, y: this.y, pen: this.pen };
      this.lines = this.lines.map(() => []);
    } else if (!alternate && this.main) {
      const { lines, x, y, pen } = this.main;
      const resized = lines.length !== this.rows || this.main.columns !== this.columns;
      if (keepsCursor) [this.x, this.y, this.pen] = [x, y, pen];
      [this.lines, this.main] = [lines, undefined];
      if (resized) this.#fitMain();
      this.moveTo(this.x, this.y);
    }
  }
}
