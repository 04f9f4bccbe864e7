// The page of the user's identity and rights.

import { remember } from '../address.js';
import { ask, list, namespacesOf, whoami } from '../api.js';
import { download, el } from '../dom.js';
import { shortened, when } from '../format.js';
import { field, form, input, inputIn, select, submit, suggest } from '../forms.js';
import { live } from '../live.js';
import { rulesTable } from '../rules.js';
import { card, chips, empty, facts, table, toast, warnings } from '../widgets.js';
import { placeOf } from './grant.js';

/** @import { SelfSubjectRulesReview, Standing } from '../../types.js' */
/** @import { Child } from '../dom.js' */

// A second press so soon after the first saves the same file, and makes no second token.
const REUSE_DOWNLOAD = 10_000;

/**
 * @param {Standing} standing
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function identityCard(standing, signal) {
  return card('Identity', live(whoami, ({ username, groups, extra }) => facts(
    ['User', el('strong', {}, username)],
    ['Groups', chips(groups)],
    ['Credential', chips(extra['gatehouse.auth/credential'].map(shortened))],
    extra['gatehouse.auth/scopes'] && ['Scopes', chips(extra['gatehouse.auth/scopes'])],
    ['Clusters', chips(standing.clusters, 'none')],
    ['Session ends', when(standing.expiresAt)],
  ), signal).element);
}

/**
 * @param {Standing} standing
 * @returns {HTMLElement}
 */
function kubeconfigCard({ gateway, provider, ownsTokens, ownsLogin, rights }) {
  /** @type {{kubeconfig: string, expiresAt?: string} | undefined} */
  let recent;
  /** @returns {Promise<void>} */
  async function save() {
    if (!recent) {
      recent = await ask('POST', 'kubeconfig');
      setTimeout(() => { recent = undefined; }, REUSE_DOWNLOAD);
    }
    const { kubeconfig, expiresAt } = recent;
    download('gatehouse.kubeconfig', kubeconfig);
    toast(expiresAt ? `The kubeconfig works until ${new Date(expiresAt).toLocaleString()}.` : 'Add your own credential to the kubeconfig.');
  }
  const holds = ownsTokens
    ? `a new token, which lasts a day at most and ends ${ownsLogin ? 'when you sign out' : 'with the credential that you signed in with'}`
    : 'no credential, since only a User of the gateway can have tokens';
  return card('Use kubectl',
    provider && [el('p', {}, 'For a kubeconfig that renews itself, run:'), el('pre', {}, `gatehouse login ${gateway}`)],
    ownsTokens && !rights['create accesstokens']
      ? el('p', { class: 'muted' }, 'The credential that you signed in with may not make tokens, so there is no kubeconfig to download.')
      : [el('p', { class: 'muted' }, `The download has a context for each cluster, and ${holds}.`), form(save, el('div', {}, submit('Download a kubeconfig')))]);
}

/**
 * @param {Standing} standing
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function grantsCard({ user, rights }, signal) {
  return card('Active grants', live(
    async () => (await list('grants', 'spec.user', user)).items.filter((grant) => grant.status.phase === 'Active'),
    (grants) => (grants.length === 0
      ? el('p', { class: 'muted' }, 'You hold none. ', rights['create grants'] && [el('a', { href: '#/requests' }, 'Request access'), ' for a limited time.'])
      : table(['Role', 'Where', 'Reason', 'Ends'], grants, ({ spec, status }) => [chips([spec.role]), placeOf(spec), spec.reason, when(status.expiresAt)])),
    signal).element);
}

/**
 * @param {string} cluster
 * @param {string | undefined} chosen A namespace; by default the first of the user's.
 * @returns {Promise<{namespaces: string[], namespace: string, review: SelfSubjectRulesReview['status']}>}
 */
async function loadRights(cluster, chosen) {
  const namespaces = await namespacesOf(cluster);
  const namespace = chosen || (namespaces[0] ?? 'default');
  const question = { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectRulesReview', spec: { namespace } };
  return { namespaces, namespace, review: (await ask('POST', `clusters/${cluster}/apis/authorization.k8s.io/v1/selfsubjectrulesreviews`, question)).status };
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {HTMLElement}
 */
function rightsCard({ standing: { clusters = [] }, signal, params }) {
  if (clusters.length === 0) return card('Rights', empty('The gateway has no cluster.'));
  const cluster = select('cluster', clusters, params.cluster);
  let chosen = params.namespace;
  const choice = form((values) => {
    chosen = values.namespace;
    remember(values, 'in place');
    return view.refresh();
  }, el('div', { class: 'toolbar' }, clusters.length > 1 && field('Cluster', cluster), field('Namespace', input('namespace', { value: chosen })), submit('Show rules', '')));
  cluster.addEventListener('change', () => choice.requestSubmit());
  /** @type {import('../live.js').Live} */
  const view = live(() => loadRights(cluster.value, chosen), ({ namespaces, namespace, review }) => {
    suggest(inputIn(choice, 'namespace'), namespaces);
    const shown = namespaces.length > 40 ? [...namespaces.slice(0, 40), `and ${namespaces.length - 40} more`] : namespaces;
    return [
      facts(['Your namespaces', chips(shown, 'none')]),
      el('h3', {}, `Your rules in ${namespace}`), review.evaluationError && warnings([review.evaluationError]),
      rulesTable([...review.resourceRules ?? [], ...review.nonResourceRules ?? []]),
    ];
  }, signal);
  return card('Rights', choice, view.element);
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function accessPage(visit) {
  const { standing, signal } = visit;
  return [
    el('div', { class: 'columns' }, identityCard(standing, signal), kubeconfigCard(standing)),
    standing.ownsTokens && standing.rights['list grants'] && grantsCard(standing, signal), rightsCard(visit),
  ];
}
