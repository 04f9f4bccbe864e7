// Reads asciicast v2.

/** @typedef {[time: number, kind: string, data: string]} CastEvent */
/** @typedef {{columns: number, rows: number, events: CastEvent[], length: number, command?: string}} Cast */
/** @typedef {{version?: number, width?: number, height?: number, command?: string, env?: {TERM?: string}}} Header */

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
  const header = /** @type {Header | null | undefined} */ (parse(first));
  if (header?.version !== 2) throw new Error('the recording is empty, or is not asciicast v2');
  /** @type {Cast} */
  const cast = { columns: header.width || 80, rows: header.height || 24, events: [], length: 0, command: header.command };
  for (const [index, line] of lines.entries()) {
    if (index % LINES_AT_ONCE === LINES_AT_ONCE - 1) await new Promise((resume) => setTimeout(resume));
    const event = parse(line);
    /** @type {unknown[]} */
    const [time, kind, data] = Array.isArray(event) ? event : [];
    if (typeof time !== 'number' || !Number.isFinite(time) || typeof kind !== 'string' || typeof data !== 'string') continue;
    cast.length = Math.max(cast.length, time);
    // Without a terminal, nothing has put a carriage return before each line feed.
    const bare = header.env?.TERM === 'dumb' && kind === 'o';
    cast.events.push([cast.length, kind, bare ? data.replaceAll('\n', '\r\n') : data]);
  }
  return cast;
}
