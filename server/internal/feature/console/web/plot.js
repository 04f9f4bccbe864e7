// A bar plot of allowed and refused requests.

import { el, fill, svg } from './dom.js';

/** @typedef {{from: Date, allowed: number, refused: number}} Bar */

const HEIGHT = 100;

/**
 * @param {number} most
 * @returns {number} A top for the scale, whose quarters are round numbers.
 */
function topFor(most) {
  const quarter = Math.max(most / 4, 1);
  const power = 10 ** Math.floor(Math.log10(quarter));
  return 4 * power * ([1, 2, 3, 5].find((step) => step * power >= quarter) ?? 10);
}

/**
 * @param {Date} moment
 * @returns {string} With its date, unless it is within the last day.
 */
function clock(moment) {
  /** @type {Intl.DateTimeFormatOptions} */
  const date = Date.now() - moment.getTime() > 86_400_000 ? { month: 'short', day: 'numeric' } : {};
  return moment.toLocaleString([], { ...date, hour: '2-digit', minute: '2-digit', hourCycle: 'h23' });
}

/**
 * The bars stretch with the window, so the labels are outside the drawing. Refusals are at the
 * foot of a bar, where few of them still show. The pointer and the arrow keys read a bar out.
 * @param {Bar[]} bars
 * @param {{at: number}} pointed The bar that is read out, which outlasts a drawing.
 * @param {string} [end] The label of the right edge.
 * @returns {HTMLElement}
 */
export function plot(bars, pointed, end = 'now') {
  const top = topFor(Math.max(...bars.map((bar) => bar.allowed + bar.refused)));
  const readout = el('output', {});
  const cursor = svg('rect', { class: 'cursor', y: 0, width: 1, height: HEIGHT });

  /**
   * @param {number} index
   * @returns {void}
   */
  function point(index) {
    const at = pointed.at = Math.min(Math.max(index, 0), bars.length - 1);
    cursor.setAttribute('x', String(at));
    fill(readout, `From ${clock(bars[at].from)}: ${bars[at].allowed.toLocaleString()} allowed, ${bars[at].refused.toLocaleString()} refused`);
  }

  const quarters = [4, 3, 2, 1, 0];
  const drawing = svg('svg', { viewBox: `0 0 ${bars.length} ${HEIGHT}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    cursor,
    quarters.map((q) => svg('line', { x1: 0, x2: bars.length, y1: q * HEIGHT / 4, y2: q * HEIGHT / 4 })),
    bars.map((bar, i) => {
      const [refused, allowed] = [bar.refused, bar.allowed].map((count) => count && Math.max(count / top * HEIGHT, 0.8));
      return [
        refused > 0 && svg('rect', { class: 'refused', x: i + 0.14, width: 0.72, y: HEIGHT - refused, height: refused }),
        allowed > 0 && svg('rect', { class: 'allowed', x: i + 0.14, width: 0.72, y: HEIGHT - refused - allowed, height: allowed }),
      ];
    }));
  const area = el('div', {
    class: 'area', tabindex: 0, role: 'group', 'data-key': 'plot', 'aria-label': 'Requests over time. The arrow keys read each bar out.',
    onpointermove: (event) => point(Math.floor((event.clientX - area.getBoundingClientRect().left) / area.clientWidth * bars.length)),
    onkeydown: (event) => {
      const next = { ArrowLeft: pointed.at - 1, ArrowRight: pointed.at + 1, Home: 0, End: bars.length }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      point(next);
    },
  }, drawing);
  point(pointed.at);
  return el('figure', { class: 'plot' },
    el('div', { class: 'scale' }, quarters.map((q) => el('span', {}, (top * q / 4).toLocaleString([], { notation: 'compact' })))), area,
    el('div', { class: 'times' }, [0, 1, 2, 3].map((q) => el('span', {}, clock(bars[Math.floor(bars.length * q / 4)].from))), el('span', {}, end)),
    el('figcaption', {}, el('span', { class: 'key allowed' }, 'Allowed'), el('span', { class: 'key refused' }, 'Refused'), readout));
}
