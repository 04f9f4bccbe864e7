// Colours and styles of text, as "select graphic rendition" sets them.

/**
 * @typedef {object} Pen Never changed, so cells share it. Its colours are made here from numbers.
 * @property {string} [color]
 * @property {string} [background]
 * @property {boolean} [bold]
 * @property {boolean} [faint]
 * @property {boolean} [italic]
 * @property {boolean} [underline]
 * @property {boolean} [inverse]
 * @property {boolean} [struck]
 */

/** @type {Pen} */
export const PLAIN = Object.freeze({});

// Concealing (8) is not among them: whoever reviews a recording should see everything.
/** @type {Record<number, Pen | undefined>} */
const STYLES = {
  1: { bold: true }, 2: { faint: true }, 3: { italic: true }, 4: { underline: true }, 7: { inverse: true }, 9: { struck: true },
  22: { bold: false, faint: false }, 23: { italic: false }, 24: { underline: false }, 27: { inverse: false }, 29: { struck: false },
  39: { color: undefined }, 49: { background: undefined },
};

/**
 * @param {number[]} channels
 * @returns {string}
 */
function rgb(channels) {
  return `rgb(${[0, 1, 2].map((i) => Math.min(channels[i] || 0, 255)).join(' ')})`;
}

/**
 * @param {number} index One of 256.
 * @returns {string}
 */
function indexed(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return rgb([0, 1, 2].map(() => 8 + 10 * (index - 232)));
  return rgb([36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6).map((level) => level && 55 + 40 * level));
}

/**
 * @param {Pen} pen
 * @param {string} parameters Such as "1;38;5;208" or "38:2::255:0:0".
 * @returns {Pen}
 */
export function restyled(pen, parameters) {
  const queue = parameters.split(';').map((part) => part.split(':').map((number) => Number(number) || 0));
  let next = { ...pen };
  while (queue.length > 0) {
    const [code, ...parts] = queue.shift() ?? [];
    if (code === 0) {
      next = {};
    } else if (code === 38 || code === 48 || code === 58) {
      const [form, ...values] = parts.length > 0 ? parts : queue.splice(0, queue[0]?.[0] === 2 ? 4 : 2).flat();
      if (code !== 58) next[code === 38 ? 'color' : 'background'] = form === 2 ? rgb(values.slice(-3)) : indexed(values[0] ?? 0);
    } else if (code % 10 < 8 && [3, 4, 9, 10].includes(Math.floor(code / 10))) {
      next[code < 40 || (code >= 90 && code < 100) ? 'color' : 'background'] = indexed(code % 10 + (code >= 90 ? 8 : 0));
    } else {
      Object.assign(next, STYLES[code === 4 && parts[0] === 0 ? 24 : code]);
    }
  }
  return next;
}
