// Reads asciicast v2.

/** @typedef {[time: number, kind: string, data: string]} CastEvent */
/** @typedef {{columns: number, rows: number, events: CastEvent[], length: number}} Cast */

/**
 * @param {string} line
 * @returns {unknown} Undefined for a line that is cut short.
 */
function parse(line) {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

/**
 * Leaves out the lines that are no events, and keeps time from running backwards.
 * @param {string} text
 * @returns {Cast}
 */
export function readCast(text) {
  const [header, ...lines] = text.split('\n').map(parse);
  if (header?.version !== 2) throw new Error('the recording is empty, or is not asciicast v2');
  const events = lines.filter((event) => Array.isArray(event) && Number.isFinite(event[0]) && typeof event[2] === 'string');
  let length = 0;
  for (const event of events) event[0] = length = Math.max(length, event[0]);
  // Without a terminal, nothing has put a carriage return before each line feed.
  if (!events.some(([, kind, data]) => kind === 'o' && data.includes('\r'))) {
    for (const event of events.filter(([, kind]) => kind === 'o')) event[2] = event[2].replaceAll('\n', '\r\n');
  }
  return { columns: header.width || 80, rows: header.height || 24, events, length };
}
