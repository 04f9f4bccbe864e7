// Talks to the console's server, which passes requests to the gateway as the signed-in user.

/** @import { Answers, Cause, Created, HistoryMessage, HistoryPage, List, Listed, Right, Status, UserInfo, Warned } from '../types.js' */

export const OWN = 'gatehouse/apis/gatehouse.auth/v1/';

// Storage belongs to one origin, while every port of the host shares the cookie.
export const KEY = 'session-key';

/** An answer that is no success. Its code is 0 if the gateway was not reached. */
export class Refusal extends Error {
  /**
   * @param {number} code
   * @param {string} message
   * @param {Cause[]} [causes] What is wrong with each field of a request.
   */
  constructor(code, message, causes = []) {
    super(message);
    this.code = code;
    this.causes = causes;
  }
}

export const UNREACHABLE = 'The gateway cannot be reached. Check your connection.';

/**
 * @param {unknown} error
 * @returns {boolean}
 */
export function isForbidden(error) {
  return error instanceof Refusal && error.code === 403;
}

/**
 * @template T
 * @param {T} instead
 * @returns {(error: unknown) => T | Promise<never>} What turns a lack of the right into a value.
 */
export function ifForbidden(instead) {
  return (error) => (isForbidden(error) ? instead : Promise.reject(error));
}

/**
 * @param {unknown} error
 * @returns {boolean} Whether the same request may succeed in a moment.
 */
export function isOutage(error) {
  return error instanceof Refusal && (error.code === 0 || error.code === 429 || error.code >= 500);
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Response>}
 */
export async function send(method, path, body) {
  const headers = { 'Gatehouse-Console-Key': localStorage.getItem(KEY) ?? 'none', 'Content-Type': 'application/json' };
  const response = await fetch('/api/' + path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, UNREACHABLE);
  });
  if (path.endsWith('/decision')) dispatchEvent(new Event('decided'));
  if (response.ok) return response;
  /** @type {Status} */
  const status = await response.json().catch(() => ({}));
  if (response.status === 401 && path.split('/')[0] !== 'session') dispatchEvent(new Event('signedout'));
  throw new Refusal(response.status, status.message || `The gateway answered ${response.status}.`, response.status === 422 ? status.details?.causes : []);
}

/**
 * @param {Response} response
 * @returns {string[]}
 */
export function warningsOf(response) {
  const quoted = (response.headers.get('Warning') ?? '').matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g);
  return [...quoted].map((match) => match[1].replace(/\\(.)/g, '$1'));
}

/**
 * The answer's type is taken on trust, since the server that sends it also sent this page.
 * @template Answer
 * @param {Response} response
 * @returns {Promise<Warned<Answer>>}
 */
async function read(response) {
  return { .../** @type {Answer} */ (await response.json().catch(brokenOff)), warnings: warningsOf(response) };
}

/**
 * Returns the answer, with the gateway's warnings in the field "warnings".
 * @template {keyof Answers} Method
 * @template {keyof Answers[Method] & string} Path
 * @param {Method} method
 * @param {Path} path
 * @param {object} [body]
 * @returns {Promise<Warned<Answers[Method][Path]>>}
 */
export async function ask(method, path, body) {
  return read(await send(method, path, body));
}

/**
 * Posts an object of the gateway's own group.
 * @template {keyof Created} Kind
 * @param {string} resource
 * @param {Kind} kind
 * @param {object} [spec]
 * @returns {Promise<Warned<Created[Kind]>>}
 */
export async function create(resource, kind, spec) {
  return read(await send('POST', OWN + resource, { apiVersion: 'gatehouse.auth/v1', kind, spec }));
}

/**
 * Lists a resource of the gateway's own group, the newest first.
 * @template {keyof Listed} Resource
 * @param {Resource} resource
 * @param {string} [field] Selects by this field, if there is a value.
 * @param {string} [value]
 * @param {number} [limit] Only for a resource that the gateway lists the newest first.
 * @returns {Promise<Warned<{items: Listed[Resource][], cut: boolean}>>} It is cut if the limit has left some out.
 */
export async function list(resource, field, value, limit) {
  const query = new URLSearchParams(limit ? { limit: String(limit) } : {});
  if (value) query.set('fieldSelector', `${field}=${value.replace(/[\\,=]/g, '\\$&')}`);
  /** @type {Warned<List<Listed[Resource]>>[]} */
  const pages = [];
  // Even without a limit, the gateway splits a list that is large.
  do {
    pages.push(await read(await send('GET', `${OWN}${resource}?${query}`)));
    query.set('continue', pages[pages.length - 1].metadata?.continue ?? '');
  } while (query.get('continue') && !limit);
  const items = pages.flatMap((page) => page.items ?? []).sort((a, b) => Date.parse(b.metadata.creationTimestamp) - Date.parse(a.metadata.creationTimestamp));
  return { items, cut: Boolean(query.get('continue')), warnings: pages.flatMap((page) => page.warnings) };
}

/**
 * @param {string} cluster
 * @returns {Promise<string[]>} The namespaces that the user sees. A cluster may refuse to say.
 */
export async function namespacesOf(cluster) {
  const found = await ask('GET', `clusters/${cluster}/api/v1/namespaces`).catch(ifForbidden(null));
  return found?.items.map((item) => item.metadata.name) ?? [];
}

/**
 * @param {Record<string, string>} query
 * @returns {Promise<HistoryPage>}
 */
export async function searchHistory(query) {
  return read(await send('GET', `${OWN}history?${new URLSearchParams(query)}`));
}

/**
 * @param {Record<string, string>} query
 * @returns {Promise<{rights: Right[], report: NonNullable<HistoryMessage['report']>}>}
 */
export async function accessReport(query) {
  const text = await (await send('GET', `${OWN}history/access?${new URLSearchParams(query)}`)).text().catch(brokenOff);
  /** @type {HistoryMessage[]} */
  const messages = text.trim().split('\n').map((line) => JSON.parse(line));
  const { error, report } = messages[messages.length - 1];
  if (!report) throw new Error(error ?? 'the report broke off; try again');
  return { rights: messages.flatMap((message) => message.access ?? []), report };
}

/** @returns {never} */
export function brokenOff() {
  throw new Refusal(0, 'The gateway’s answer broke off. Check your connection.');
}

/**
 * @returns {Promise<UserInfo>} The user, with their groups, and their credential among the extras.
 */
export async function whoami() {
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
  return (await ask('POST', 'gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews', review)).status.userInfo;
}
