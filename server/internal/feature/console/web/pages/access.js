// The page of the user's identity and rights.

import { ask, isForbidden, list, whoami } from '../api.js';
import { download, el } from '../dom.js';
import { shortened, when } from '../format.js';
import { field, form, input, select, submit } from '../forms.js';
import { live } from '../live.js';
import { rulesTable } from '../rules.js';
import { card, chips, empty, facts, table, toast, warnings } from '../widgets.js';
import { placeOf } from './grant.js';

/** @import { Standing } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {Standing} standing
 * @returns {HTMLElement}
 */
function identityCard(standing) {
  return card('Identity', live(whoami, ({ username, groups, extra }) => facts(
    ['User', el('strong', {}, username)],
    ['Groups', chips(groups)],
    ['Credential', chips(extra['gatehouse.auth/credential'].map(shortened))],
    extra['gatehouse.auth/scopes'] && ['Scopes', chips(extra['gatehouse.auth/scopes'])],
    ['Clusters', chips(standing.clusters, 'none')],
    ['Session ends', when(standing.expiresAt)],
  )).element);
}

/**
 * @param {Standing} standing
 * @returns {HTMLElement}
 */
function kubeconfigCard({ gateway, provider, ownsTokens, ownsLogin }) {
  /** @returns {Promise<void>} */
  async function save() {
    const { kubeconfig, expiresAt } = await ask('POST', 'kubeconfig');
    download('gatehouse.kubeconfig', kubeconfig);
    toast(expiresAt ? `Its token works until ${new Date(expiresAt).toLocaleString()}.` : 'Add your own credential to it.');
  }
  const holds = ownsTokens
    ? `a new token, which lasts a day at most and ends ${ownsLogin ? 'when you sign out' : 'with the credential that you signed in with'}`
    : 'no credential, since only a User of the gateway can have tokens';
  return card('Use kubectl',
    provider && [el('p', {}, 'For a kubeconfig that renews itself, run:'), el('pre', {}, `gatehouse login ${gateway}`)],
    el('p', { class: 'muted' }, `The download has a context for each cluster, and ${holds}.`),
    form(save, el('div', {}, submit('Download a kubeconfig'))));
}

/**
 * @param {string} user
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function grantsCard(user, signal) {
  return card('Active grants', live(
    async () => (await list('grants')).items.filter((grant) => grant.spec.user === user && grant.status.phase === 'Active'),
    (grants) => (grants.length === 0
      ? el('p', { class: 'muted' }, 'You hold none. ', el('a', { href: '#/requests' }, 'Request access'), ' for a limited time.')
      : table(['Role', 'Where', 'Reason', 'Ends'], grants, ({ spec, status }) => [chips([spec.role]), placeOf(spec), spec.reason, when(status.expiresAt)])),
    signal).element);
}

/**
 * @param {string} cluster
 * @returns {Promise<string[]>} The namespaces that the user sees. A cluster may refuse to say.
 */
async function namespacesOf(cluster) {
  try {
    return (await ask('GET', `clusters/${cluster}/api/v1/namespaces`)).items.map((item) => item.metadata.name);
  } catch (error) {
    if (isForbidden(error)) return [];
    throw error;
  }
}

/**
 * @param {string} cluster
 * @param {string[]} namespaces
 * @returns {Child}
 */
function rulesIn(cluster, namespaces) {
  let namespace = namespaces[0] ?? 'default';
  const rules = live(async () => {
    const review = { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectRulesReview', spec: { namespace } };
    return { namespace, ...(await ask('POST', `clusters/${cluster}/apis/authorization.k8s.io/v1/selfsubjectrulesreviews`, review)).status };
  }, (status) => [
    el('h3', {}, `Your rules in ${status.namespace}`), status.evaluationError && warnings([status.evaluationError]),
    rulesTable([...status.resourceRules ?? [], ...status.nonResourceRules ?? []]),
  ]);
  const shown = namespaces.length > 40 ? [...namespaces.slice(0, 40), `and ${namespaces.length - 40} more`] : namespaces;
  return [
    facts(['Your namespaces', chips(shown, 'none')]),
    form((values) => {
      namespace = values.namespace || namespace;
      return rules.refresh();
    }, el('div', { class: 'toolbar' }, field('Namespace', input('namespace', { placeholder: namespace }, namespaces)), submit('Show rules', ''))),
    rules.element,
  ];
}

/**
 * @param {string[]} clusters
 * @returns {HTMLElement}
 */
function rightsCard(clusters) {
  if (clusters.length === 0) return card('Rights', empty('The gateway has no cluster.'));
  const cluster = select('cluster', clusters);
  const view = live(async () => ({ name: cluster.value, namespaces: await namespacesOf(cluster.value) }), ({ name, namespaces }) => rulesIn(name, namespaces));
  cluster.addEventListener('change', view.refresh);
  return card('Rights', clusters.length > 1 && el('div', { class: 'toolbar' }, field('Cluster', cluster)), view.element);
}

/**
 * @param {import('../live.js').Visit} visit
 * @returns {Child}
 */
export function accessPage({ standing, signal }) {
  return [
    el('div', { class: 'columns' }, identityCard(standing), kubeconfigCard(standing)),
    grantsCard(standing.user, signal), rightsCard(standing.clusters ?? []),
  ];
}
