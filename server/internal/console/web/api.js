// Talks to the console's server, which passes requests to the gateway as the signed-in user.

/** @typedef {Record<string, any>} Json An object of the API, whose fields `kubectl explain` describes. */

/**
 * @typedef {object} Standing
 * @property {string} gateway
 * @property {boolean} provider
 * @property {string} [ended]
 * @property {string} [user]
 * @property {string[]} [clusters]
 * @property {boolean} [ownsTokens]
 * @property {boolean} [ownsLogin]
 * @property {string} [expiresAt]
 */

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
 * @param {string} method
 * @param {string} path
 * @param {Json} [body]
 * @returns {Promise<Response>}
 */
export async function send(method, path, body) {
  const headers = { 'Gatehouse-Console-Key': localStorage.getItem(KEY) ?? 'none', 'Content-Type': 'application/json' };
  const response = await fetch('/api/' + path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, 'The gateway cannot be reached. Check your connection, and try again.');
  });
  if (response.ok) return response;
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
 * Returns the answer, with the gateway's warnings in the field "warnings".
 * @param {string} method
 * @param {string} path
 * @param {Json} [body]
 * @returns {Promise<Json>}
 */
export async function ask(method, path, body) {
  const response = await send(method, path, body);
  return { ...await response.json(), warnings: warningsOf(response) };
}

/**
 * Posts an object of the gateway's own group.
 * @param {string} resource
 * @param {string} kind
 * @param {Json} [spec]
 * @returns {Promise<Json>}
 */
export function create(resource, kind, spec) {
  return ask('POST', OWN + resource, { apiVersion: 'gatehouse.auth/v1', kind, spec });
}

/**
 * Lists a resource of the gateway's own group, the newest first.
 * @param {string} resource
 * @param {string} [field] Selects by this field, if there is a value.
 * @param {string} [value]
 * @param {number} [limit] Only for a resource that the gateway lists the newest first.
 * @returns {Promise<{items: Json[], warnings: string[]}>}
 */
export async function list(resource, field, value, limit) {
  const query = new URLSearchParams(limit ? { limit: String(limit) } : {});
  if (value) query.set('fieldSelector', `${field}=${value.replace(/[\\,=]/g, '\\$&')}`);
  const { items, metadata, warnings } = await ask('GET', `${OWN}${resource}?${query}`);
  if (metadata?.continue) warnings.push(`these are the newest ${limit}; name a user, or list them all with kubectl`);
  return { items: (items ?? []).sort((a, b) => Date.parse(b.metadata.creationTimestamp) - Date.parse(a.metadata.creationTimestamp)), warnings };
}

/**
 * @returns {Promise<Json>} The user, with their groups, and their credential among the extras.
 */
export async function whoami() {
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
  return (await ask('POST', 'gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews', review)).status.userInfo;
}
