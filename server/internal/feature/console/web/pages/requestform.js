// The dialog in which a grant is asked for.

import { create, namespacesOf } from '../api.js';
import { el } from '../dom.js';
import { secondsOf, selectionOf, span } from '../format.js';
import { TEXT_LIMIT, checkbox, dialog, field, input, inputIn, lengthField, lengthIn, select, suggest } from '../forms.js';
import { notice, toast, warnings } from '../widgets.js';

/** @import { Grant, GrantOffer, GrantPolicy, Standing, Warned } from '../../types.js' */

/**
 * @param {Standing} standing
 * @returns {boolean} Whether the user can ask for a grant at all.
 */
export function mayAsk({ ownsTokens, rights }) {
  return Boolean(ownsTokens && rights['create grants']);
}

/**
 * @param {GrantPolicy['spec']} spec
 * @returns {string}
 */
function describePolicy(spec) {
  return `${spec.roles.join(', ')} in ${selectionOf('namespaces', spec.namespaces, spec.namespaceSelector)} `
    + `of ${selectionOf('clusters', spec.clusters, spec.clusterSelector)}, for up to ${span(secondsOf(spec.maxDuration))}`;
}

/**
 * @param {Warned<Grant>} grant One that was taken with a warning, such as of a namespace that does not exist.
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function offerToWithdraw({ metadata: { name, uid }, warnings: texts }, refresh) {
  dialog({
    title: 'Sent, with a warning', label: 'Withdraw the request', tone: 'danger',
    action: async () => {
      await create(`grants/${encodeURIComponent(name)}/decision`, 'GrantDecision', { action: 'revoke', uid });
      toast('The request is withdrawn.');
      refresh();
    },
  }, warnings(texts));
}

/**
 * @param {GrantOffer['status']} offer What the user may ask for.
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
export function askForGrant({ clusters = [], roles = [], onCallRoles = [], maxDuration, policies = [] }, refresh) {
  const longest = Math.max(secondsOf(maxDuration), ...policies.map((policy) => secondsOf(policy.spec.maxDuration)));
  const offered = policies.flatMap((policy) => policy.spec.roles);
  const clusterChoice = select('cluster', clusters);

  /** @type {import('../forms.js').Action} */
  async function action(values) {
    const { cluster, namespace, clusterWide, role, roleKind, reason, lasting, onCall } = values;
    const grant = await create('grants', 'Grant', {
      // An entry for on call may allow longer than anything else, which only the gateway knows.
      cluster, namespace, role, roleKind, duration: lengthIn(values, 'duration', onCall ? Infinity : longest), reason: reason.replace(/\s+/g, ' '),
      clusterWide: Boolean(clusterWide), lasting: Boolean(lasting), onCall: Boolean(onCall),
    });
    await refresh();
    if (grant.warnings.length > 0 && grant.status.phase === 'Pending') offerToWithdraw(grant, refresh);
    else toast(grant.status.phase === 'Active' ? 'The grant is active.' : 'Your request is waiting for an approver.');
  }

  /** @returns {Promise<void>} */
  async function offerNamespaces() {
    const own = await namespacesOf(clusterChoice.value).catch(() => []); // They are only hints.
    suggest(inputIn(shown, 'namespace'), [...policies.flatMap((policy) => policy.spec.namespaces ?? []), ...own]);
  }

  const shown = dialog({ title: 'Request access', label: 'Send the request', action },
    policies.length > 0 && notice('', el('strong', {}, 'Grant policies offer you'), el('ul', {}, policies.map(({ spec }) => el('li', {}, describePolicy(spec))))),
    el('div', { class: 'fields' },
      field('Cluster', clusterChoice),
      field('Namespace', input('namespace', { required: true, autofocus: true })),
      field('Role', roles.length > 0
        ? select('role', [...new Set([...offered, ...roles, ...onCallRoles])])
        : input('role', { required: true }, [...new Set([...offered, 'view', 'edit', 'admin', ...onCallRoles])])),
      roles.length === 0 && field('Kind of role', select('roleKind', ['ClusterRole', 'Role'])),
      lengthField('For', 'duration', 3600, longest)),
    field('Reason', el('textarea', { name: 'reason', required: true, rows: 2, placeholder: 'What you need it for. The approver reads this.' }), TEXT_LIMIT),
    checkbox('clusterWide', 'In the whole cluster, not one namespace', {
      onchange: () => { inputIn(shown, 'namespace').disabled = inputIn(shown, 'clusterWide').checked; },
    }),
    checkbox('lasting', 'With the rights that can outlast it: writing RBAC, impersonating, minting credentials'),
    onCallRoles.length > 0 && checkbox('onCall', `I am on call: activate it now, with shells recorded (${onCallRoles.join(', ')})`));
  clusterChoice.addEventListener('change', offerNamespaces);
  offerNamespaces();
}
