// Reads asciicast v2.

/** @typedef {[time: number, kind: string, data: string]} CastEvent */
/** @typedef {{columns: number, rows: number, events: CastEvent[], length: number}} Cast */

// The page responds between these.
const LINES_AT_ONCE = 20_000;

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
 * @returns {Promise<Cast>}
 */
export async function readCast(text) {
  const [first, ...lines] = text.split('\n');
  const header = parse(first);
  if (header?.version !== 2) throw new Error('the recording is empty, or is not asciicast v2');
  const cast = { columns: header.width || 80, rows: header.height || 24, events: [], length: 0 };
  for (const [index, line] of lines.entries()) {
    if (index % LINES_AT_ONCE === LINES_AT_ONCE - 1) await new Promise((resume) => setTimeout(resume));
    const event = parse(line);
    if (!Array.isArray(event) || !Number.isFinite(event[0]) || typeof event[2] !== 'string') continue;
    cast.length = Math.max(cast.length, event[0]);
    // Without a terminal, nothing has put a carriage return before each line feed.
    const bare = header.env?.TERM === 'dumb' && event[1] === 'o';
    cast.events.push([cast.length, event[1], bare ? event[2].replaceAll('\n', '\r\n') : event[2]]);
  }
  return cast;
}
