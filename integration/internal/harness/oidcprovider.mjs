// @ts-check
// npm's oidc-provider with its own defaults, behind the harness, which holds the accounts and ends TLS.
// Arguments: the issuer, the port to listen on, and the client's secret.
import { createRequire } from 'node:module';
import { text } from 'node:stream/consumers';
import { pathToFileURL } from 'node:url';

/** @typedef {{Email: string, Groups: string[] | null, Locked: boolean, Forgetful: boolean, Unverified: boolean, Session: number}} Person */

const [issuer, port, secret] = process.argv.slice(2);
const library = createRequire(import.meta.url).resolve('oidc-provider'); // By NODE_PATH, which import ignores.
const { Provider } = await import(pathToFileURL(library).href);

/**
 * @param {string} subject
 * @param {boolean} [refresh]
 * @returns {Promise<Person | null>}
 */
async function personOf(subject, refresh = false) {
  return (await fetch(`${issuer}/people?${new URLSearchParams({ subject, refresh: String(refresh) })}`)).json();
}

/**
 * @param {{oidc: {params?: {grant_type?: string}}}} context
 * @param {string} sub
 * @returns {Promise<object | undefined>}
 */
async function findAccount(context, sub) {
  const refresh = context.oidc.params?.grant_type === 'refresh_token';
  const who = await personOf(sub, refresh);
  if (!who || (refresh && who.Locked)) return undefined;
  return { accountId: sub, claims: () => ({ sub, email: who.Email, email_verified: !who.Unverified, groups: who.Groups ?? [] }) };
}

/**
 * @param {object} _context
 * @param {object} _client
 * @param {{accountId: string, scopes: Set<string>}} code
 * @returns {Promise<boolean>}
 */
async function issueRefreshToken(_context, _client, code) {
  return code.scopes.has('offline_access') && !(await personOf(code.accountId))?.Forgetful;
}

const provider = new Provider(issuer, {
  clients: [{
    client_id: 'gatehouse', client_secret: secret, application_type: 'native', require_auth_time: true,
    redirect_uris: ['http://127.0.0.1/callback'],
    grant_types: ['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code'],
  }],
  claims: { openid: ['sub'], email: ['email', 'email_verified'], groups: ['groups'] },
  features: { devInteractions: { enabled: false }, deviceFlow: { enabled: true } },
  rotateRefreshToken: true,
  findAccount,
  issueRefreshToken,
});
provider.proxy = true;

/**
 * The login page, which also gives the consent.
 * @param {{path: string, method: string, body: string, type: string, status: number, redirect: (to: string) => void,
 *   req: import('node:http').IncomingMessage, res: import('node:http').ServerResponse}} context
 * @param {() => Promise<void>} next
 * @returns {Promise<void>}
 */
async function signIn(context, next) {
  if (!context.path.startsWith('/interaction/')) return next();
  if (context.method === 'GET') {
    context.body = `<!doctype html><form method="post" action="${context.path}"><input id="username" name="username">
      <input id="password" name="password" type="password"><button id="submit">Sign in</button></form>`;
    return;
  }
  const form = new URLSearchParams(await text(context.req));
  const accountId = form.get('username') ?? '';
  const who = await personOf(accountId);
  /** @type {object} */
  let result = { error: 'access_denied' };
  if (who && form.get('password') === 'correct horse') {
    const { params } = await provider.interactionDetails(context.req, context.res);
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    const age = params.prompt?.includes('login') || params.max_age !== undefined ? 0 : who.Session / 1e9;
    result = { login: { accountId, ts: Math.floor(Date.now() / 1000 - age) }, consent: { grantId: await grant.save() } };
  }
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

provider.use(signIn);
provider.listen(Number(port), '127.0.0.1');
