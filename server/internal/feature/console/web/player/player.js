// The player's controls and its clock.

import { el, fill } from '../dom.js';
import { button, checkbox, inputIn, select } from '../forms.js';
import { notice } from '../widgets.js';
import { Playback } from './playback.js';
import { drawScreen } from './view.js';

// In seconds.
const LONGEST_PAUSE = 2;
const JUMP = 5;

/**
 * @param {number} seconds
 * @returns {string}
 */
function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, '0')}`;
}

/**
 * @param {import('./cast.js').Cast} cast
 * @param {AbortSignal} signal Stops it for good.
 * @returns {{element: HTMLElement, extend: (longer: import('./cast.js').Cast) => void}} extend takes the same recording once it has grown.
 */
export function player(cast, signal) {
  const playback = new Playback(cast);
  const screen = el('div', { class: 'screen' });
  const typed = el('code', {});
  const typedLine = el('div', { class: 'typed' }, el('span', { class: 'muted' }, 'Typed '), typed);
  const position = el('span', { class: 'position' });
  const toggle = button('Play', () => play(!playing), { class: 'primary' });
  const slider = el('input', { type: 'range', 'aria-label': 'Position', min: 0, max: 1000, oninput: () => seek(Number(slider.value) / 1000 * cast.length) });
  const speed = select('speed', [0.5, 1, 2, 4, 8, 16].map((factor) => [String(factor), `${factor}×`]), '1');
  const skip = checkbox('skip', 'Skip pauses', { checked: true });
  const earlier = el('pre', { tabindex: 0 });
  const [summary, notes] = [el('summary', {}), el('div', { class: 'stack notes' })];
  const history = el('details', { ontoggle: () => history.open && play(false) }, summary, earlier);
  const command = cast.command && el('div', { class: 'typed' }, el('span', { class: 'muted' }, 'Command '), el('code', {}, cast.command));
  let [time, playing, drawn, frame, lastTick] = [0, false, -1, 0, 0];

  /** @returns {void} */
  function tick() {
    const now = performance.now();
    if (playing) {
      // A hidden tab gets no frames, and must not jump ahead when it is back.
      time += Math.min(now - lastTick, 250) / 1000 * Number(speed.value);
      if (inputIn(skip, 'skip').checked) time = Math.max(time, playback.nextTime - LONGEST_PAUSE);
      time = Math.min(time, cast.length);
    }
    lastTick = now;
    const arrived = playback.approach(time);
    playing &&= time < cast.length;
    if (drawn !== playback.next) {
      const silent = !cast.events.some(([, kind]) => kind === 'o') && 'The session has printed nothing.';
      fill(notes, [...drawScreen(screen, playback.terminal.screen), silent].map((note) => note && notice('', note)));
      fill(summary, `Lines that have scrolled off (${playback.terminal.screen.scrollback.total.toLocaleString()})`);
      fill(typed, playback.typed);
      typedLine.hidden = playback.typed === '';
      drawn = playback.next;
    }
    if (history.open && arrived && !playing) fill(earlier, playback.terminal.screen.scrollback.lines.join('') || 'None so far.');
    slider.value = String(cast.length ? time / cast.length * 1000 : 1000);
    slider.ariaValueText = position.textContent = `${clock(time)} / ${clock(cast.length)}`;
    const label = playing ? 'Pause' : time < cast.length ? 'Play' : 'Replay';
    if (toggle.textContent !== label) toggle.textContent = label;
    cancelAnimationFrame(frame);
    if ((playing || !arrived) && !signal.aborted) frame = requestAnimationFrame(tick);
  }

  /**
   * @param {number} to
   * @returns {void}
   */
  function seek(to) {
    [time, lastTick] = [Math.min(Math.max(to, 0), cast.length), performance.now()];
    // The next event's time must be that of the new place before a pause is skipped.
    playback.approach(time);
    tick();
  }

  /**
   * @param {boolean} on
   * @returns {void}
   */
  function play(on) {
    playing = on;
    history.open &&= !on;
    seek(on && time >= cast.length ? 0 : time);
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {void}
   */
  function onkeydown(event) {
    const action = {
      ' ': () => play(!playing), ArrowLeft: () => seek(time - JUMP), ArrowRight: () => seek(time + JUMP), Home: () => seek(0), End: () => seek(cast.length),
    }[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  /**
   * Whoever has watched to the end goes on watching.
   * @param {import('./cast.js').Cast} longer
   * @returns {void}
   */
  function extend(longer) {
    const wasAtEnd = time >= cast.length;
    [cast.events, cast.length, drawn] = [longer.events, longer.length, -1];
    seek(wasAtEnd ? cast.length : time);
  }

  speed.ariaLabel = 'Speed';
  slider.addEventListener('keydown', onkeydown);
  play(!matchMedia('(prefers-reduced-motion: reduce)').matches);
  const element = el('section', { class: 'player' }, command,
    el('div', { class: 'monitor', tabindex: 0, role: 'group', 'aria-label': 'The terminal. Space plays and pauses, and the arrow keys seek.', onkeydown }, screen),
    typedLine, el('div', { class: 'controls' }, toggle, slider, position, speed, skip), notes, history);
  return { element, extend };
}
