// Talks to the console's server, which passes requests to the gateway as the signed-in user.

/** @import { Answers, Created, List, Listed, Status, UserInfo, Warned } from '../types.js' */

export const OWN = 'gatehouse/apis/gatehouse.auth/v1/';

// Storage belongs to one origin, while every port of the host shares the cookie.
export const KEY = 'session-key';

/** An answer that is no success. Its code is 0 if the gateway was not reached. */
export class Refusal extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {unknown} error
 * @returns {boolean}
 */
export function isForbidden(error) {
  return error instanceof Refusal && error.code === 403;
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
    throw new Refusal(0, 'The gateway cannot be reached. Check your connection, and try again.');
  });
  if (response.ok) return response;
  /** @type {Status} */
  const status = await response.json().catch(() => ({}));
  if (response.status === 401 && path.split('/')[0] !== 'session') dispatchEvent(new Event('signedout'));
  // Of an invalid object only what is wrong with it, since its kind and its made-up name mean nothing to the reader.
  const causes = status.details?.causes?.map((cause) => [cause.field?.replace(/^spec\./, ''), cause.message].filter(Boolean).join(': ')).join('; ');
  throw new Refusal(response.status, (response.status === 422 && causes) || status.message || `The gateway answered ${response.status}.`);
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
  return { .../** @type {Answer} */ (await response.json()), warnings: warningsOf(response) };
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
 * @returns {Promise<Warned<{items: Listed[Resource][]}>>}
 */
export async function list(resource, field, value, limit) {
  const query = new URLSearchParams(limit ? { limit: String(limit) } : {});
  if (value) query.set('fieldSelector', `${field}=${value.replace(/[\\,=]/g, '\\$&')}`);
  /** @type {Warned<List<Listed[Resource]>>} */
  const { items, metadata, warnings } = await read(await send('GET', `${OWN}${resource}?${query}`));
  if (metadata?.continue) warnings.push(`these are the newest ${limit}; name a user, or list them all with kubectl`);
  return { items: (items ?? []).sort((a, b) => Date.parse(b.metadata.creationTimestamp) - Date.parse(a.metadata.creationTimestamp)), warnings };
}

/**
 * @returns {Promise<UserInfo>} The user, with their groups, and their credential among the extras.
 */
export async function whoami() {
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
  return (await ask('POST', 'gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews', review)).status.userInfo;
}
