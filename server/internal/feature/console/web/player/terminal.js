// Turns a program's output into changes of a screen. A sequence can do nothing else: those for
// titles, links, the clipboard and reports are read and dropped.

import { restyled } from './pen.js';
import { Screen } from './screen.js';

const LONGEST_PARAMETERS = 256;
// What the characters from "`" on stand for in the line-drawing set.
const LINE_DRAWING = '◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·';
// These would reorder or hide what is around them.
const UNSEEN = /[\x80-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/;

export class Terminal {
  /** @type {(character: string) => void} What takes the next character, since a sequence may span events. */
  #state = this.#text;
  #parameters = '';
  #drawsLines = false;
  #last = ' ';

  /**
   * @param {number} columns
   * @param {number} rows
   */
  constructor(columns, rows) {
    this.screen = new Screen(columns, rows);
  }

  /**
   * @param {string} output
   * @returns {void}
   */
  write(output) {
    for (const character of output) {
      if (character === '\x1b') this.#state = this.#escape;
      else if (character === '\x18' || character === '\x1a') this.#state = this.#text;
      else if (character >= ' ' || this.#state === this.#string) this.#state(character);
      else this.#control(character);
    }
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  #text(character) {
    if (character === '\x7f') return;
    if (character > '~' && UNSEEN.test(character)) character = '\ufffd';
    this.#last = (this.#drawsLines && LINE_DRAWING[character.charCodeAt(0) - 0x60]) || character;
    this.screen.put(this.#last);
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  #control(character) {
    const s = this.screen;
    if (character === '\r') s.x = 0;
    else if (character === '\b') s.backspace();
    else if (character === '\t') s.tab();
    else if ('\n\v\f'.includes(character)) s.lineFeed();
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  #escape(character) {
    const s = this.screen;
    [this.#state, this.#parameters] = [this.#text, ''];
    switch (character) {
      case '[': this.#state = this.#sequence; break;
      case ']': case 'P': case 'X': case '^': case '_': this.#state = this.#string; break;
      case '7': s.save(); break;
      case '8': s.restore(); break;
      case 'D': s.lineFeed(); break;
      case 'E': s.x = 0; s.lineFeed(); break;
      case 'H': s.tabStops[Math.min(s.x, s.columns - 1)] = true; break;
      case 'M': s.reverseFeed(); break;
      case 'c': this.#reset(); break;
      default: if (character < '0') [this.#state, this.#parameters] = [this.#characterSet, character];
    }
  }

  /** @returns {void} */
  #reset() {
    const old = this.screen;
    old.switchTo(false, true);
    old.clear();
    this.screen = Object.assign(new Screen(old.columns, old.rows, old.scrollback), { tooLarge: old.tooLarge });
    this.#drawsLines = false;
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  #characterSet(character) {
    if (this.#parameters === '(') this.#drawsLines = character === '0';
    this.#state = this.#text;
  }

  /**
   * A line's end also ends a string, so that one which is left open hides nothing after it.
   * @param {string} character
   * @returns {void}
   */
  #string(character) {
    if ('\x07\x9c\r\n'.includes(character)) {
      this.#state = this.#text;
      this.#control(character);
    }
  }

  /**
   * @param {string} character
   * @returns {void}
   */
  #sequence(character) {
    if (character < '@') {
      if (this.#parameters.length < LONGEST_PARAMETERS) this.#parameters += character;
      return;
    }
    this.#state = this.#text;
    const parameters = this.#parameters;
    if (/^\?[\d;]*$/.test(parameters) && 'hl'.includes(character)) {
      for (const mode of parameters.slice(1).split(';')) this.#setMode(Number(mode), character === 'h');
    } else if (/^[\d;:]*$/.test(parameters)) {
      if (character === 'm') this.screen.pen = restyled(this.screen.pen, parameters);
      else this.#command(character, parameters.split(';').map((number) => Math.min(Number(number) || 0, 9999)));
    }
  }

  /**
   * @param {number} mode
   * @param {boolean} on
   * @returns {void}
   */
  #setMode(mode, on) {
    const s = this.screen;
    if (mode === 7) s.wraps = on;
    if (mode === 25) s.cursorShown = on;
    if (mode === 47 || mode === 1047 || mode === 1049) s.switchTo(on, mode === 1049);
  }

  /**
   * @param {string} name The sequence's last character.
   * @param {number[]} numbers
   * @returns {void}
   */
  #command(name, [first, second]) {
    const s = this.screen;
    const [n, x] = [first || 1, Math.min(s.x, s.columns - 1)];
    switch (name) {
      case 'A': s.moveTo(x, Math.max(s.y - n, s.y >= s.top ? s.top : 0)); break;
      case 'B': case 'e': s.moveTo(x, Math.min(s.y + n, s.y <= s.bottom ? s.bottom : s.rows)); break;
      case 'C': case 'a': s.moveTo(x + n, s.y); break;
      case 'D': s.moveTo(s.x - n, s.y); break;
      case 'E': s.moveTo(0, s.y + n); break;
      case 'F': s.moveTo(0, s.y - n); break;
      case 'G': case '`': s.moveTo(n - 1, s.y); break;
      case 'd': s.y = Math.min(n, s.rows) - 1; break;
      case 'H': case 'f': s.moveTo((second || 1) - 1, n - 1); break;
      case 'J': this.#eraseScreen(first); break;
      case 'K': this.#eraseLine(first); break;
      case 'X': s.eraseCells(s.x, s.x + n); break;
      case 'Z': for (let i = Math.min(n, s.columns); i > 0; i--) s.backTab(); break;
      case 'g': s.tabStops.fill(false, first === 3 ? 0 : x, first === 3 ? s.columns : x + 1); break;
      case '@': s.insertCells(n); break;
      case 'P': s.deleteCells(n); break;
      case 'L': s.shiftLines(-n, s.y); break;
      case 'M': s.shiftLines(n, s.y); break;
      case 'S': s.scroll(n); break;
      case 'T': s.scroll(-n); break;
      case 'b': for (let i = Math.min(n, s.columns); i > 0; i--) s.put(this.#last); break;
      case 'r': s.setRegion(n - 1, (second || s.rows) - 1); break;
      case 's': s.save(); break;
      case 'u': s.restore(); break;
      case 'h': case 'l': if (first === 4) s.inserts = name === 'h'; break;
      default:
    }
  }

  /**
   * While a wrap is due the cursor is past the last column, so erasing from it spares the last character.
   * @param {number} part 0 from the cursor on, 1 up to it, 2 all.
   * @returns {void}
   */
  #eraseLine(part) {
    const s = this.screen;
    if (part <= 2) s.eraseCells(part === 0 ? s.x : 0, part === 1 ? s.x + 1 : s.columns);
  }

  /**
   * Part 3, which erases the scrollback, is ignored: whoever reviews a recording should see everything.
   * @param {number} part As for a line.
   * @returns {void}
   */
  #eraseScreen(part) {
    const s = this.screen;
    if (part === 2 || (part === 0 && s.x + s.y === 0)) return s.clear();
    if (part > 2) return;
    s.eraseLines(part === 0 ? s.y + 1 : 0, part === 0 ? s.rows : s.y);
    this.#eraseLine(part);
  }
}
