// A recording's state at any moment.

import { Terminal } from './terminal.js';

// A long jump is made in slices of so many milliseconds, between which the page responds.
const SLICE = 20;
/** @type {Record<string, string | undefined>} */
const KEYS = { '\r': '⏎', '\n': '⏎', '\t': '⇥', '\x7f': '⌫', '\x1b': '⎋' };

export class Playback {
  /** The last that the user typed. */
  typed = '';
  /** The index of the first event that has not been played. */
  next = 0;

  /** @param {import('./cast.js').Cast} cast */
  constructor(cast) {
    this.cast = cast;
    this.terminal = new Terminal(cast.columns, cast.rows);
  }

  /** @returns {void} */
  #rewind() {
    this.terminal = new Terminal(this.cast.columns, this.cast.rows);
    [this.typed, this.next] = ['', 0];
  }

  /** @returns {number} When the next event comes, or infinity. */
  get nextTime() {
    return this.cast.events[this.next]?.[0] ?? Infinity;
  }

  /**
   * @param {number} time
   * @returns {boolean} Whether it has got there; if not, ask again.
   */
  approach(time) {
    if (this.cast.events[this.next - 1]?.[0] > time) this.#rewind();
    const deadline = performance.now() + SLICE;
    while (this.nextTime <= time && performance.now() < deadline) this.#play(this.cast.events[this.next++]);
    return this.nextTime > time;
  }

  /**
   * @param {import('./cast.js').CastEvent} event
   * @returns {void}
   */
  #play([, kind, data]) {
    if (kind === 'o') this.terminal.write(data);
    if (kind === 'r' && /^[1-9]\d*x[1-9]\d*$/.test(data)) {
      const [columns, rows] = data.split('x').map(Number);
      this.terminal.screen.resize(columns, rows);
    }
    if (kind === 'i') this.typed = (this.typed + data.replace(/[\0-\x1f\x7f]/g, (c) => KEYS[c] ?? '^' + String.fromCharCode(c.charCodeAt(0) + 64))).slice(-200);
  }
}
