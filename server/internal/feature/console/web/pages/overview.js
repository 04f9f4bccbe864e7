// The page of allowed and refused requests.

import { remember } from '../address.js';
import { ask } from '../api.js';
import { el } from '../dom.js';
import { span } from '../format.js';
import { field, select } from '../forms.js';
import { live } from '../live.js';
import { plot } from '../plot.js';
import { card, notice, warnings } from '../widgets.js';

/** @import { Activity } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/** @type {Record<number, number>} The minutes of one bar, by those of the whole plot. */
const STEPS = { 15: 1, 60: 1, 360: 5, 1440: 20 };

/**
 * @param {number[]} counts
 * @returns {number}
 */
function sum(counts) {
  return counts.reduce((total, count) => total + count, 0);
}

/**
 * @param {string} label
 * @param {string} value
 * @returns {HTMLElement}
 */
function figure(label, value) {
  return el('div', { class: 'card figure' }, el('span', { class: 'muted' }, label), el('strong', {}, value));
}

/**
 * @param {Activity} report
 * @param {number} minutes
 * @param {{at: number}} pointed
 * @returns {Child}
 */
function draw(report, minutes, pointed) {
  const step = STEPS[minutes];
  /** @type {import('../plot.js').Bar[]} */
  const bars = [];
  for (let at = report.allowed.length - minutes; at < report.allowed.length; at += step) {
    const from = new Date(Date.parse(report.start) + at * 60_000);
    bars.push({ from, allowed: sum(report.allowed.slice(at, at + step)), refused: sum(report.refused.slice(at, at + step)) });
  }
  const [allowed, refused] = [sum(report.allowed.slice(-minutes)), sum(report.refused.slice(-minutes))];
  return [
    Date.parse(report.since) > bars[0].from.getTime()
      && notice('', `Counted since ${new Date(report.since).toLocaleString()}. The time before that is unknown, and may not have been quiet.`),
    warnings(report.gaps),
    el('div', { class: 'figures' },
      figure('Allowed', allowed.toLocaleString()), figure('Refused', refused.toLocaleString()),
      figure('Share refused', (refused && refused / (allowed + refused)).toLocaleString([], { style: 'percent', maximumFractionDigits: 1 })),
      figure('Replicas counted', String(report.replicas))),
    card(step === 1 ? 'Requests each minute' : `Requests every ${span(step * 60)}`, plot(bars, pointed)),
  ];
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function overviewPage({ signal, params }) {
  const minutes = select('period', Object.keys(STEPS).map((count) => [count, `Last ${span(Number(count) * 60)}`]), params.period ?? '60');
  const period = el('div', { class: 'toolbar', hidden: true }, field('Period', minutes));
  const pointed = { at: Infinity };
  let drawn = 0;
  const view = live(async () => ({ report: await ask('GET', 'gatehouse/activity'), minutes: Number(minutes.value) }), (data) => {
    period.hidden = false;
    if (drawn !== data.minutes) [drawn, pointed.at] = [data.minutes, Infinity];
    return draw(data.report, data.minutes, pointed);
  }, signal);
  minutes.addEventListener('change', () => {
    remember({ period: minutes.value }, 'in place');
    view.refresh();
  });
  return [period, view.element];
}
