// The dialog in which a grant is asked for.

import { create } from '../api.js';
import { el } from '../dom.js';
import { secondsOf, span } from '../format.js';
import { checkbox, dialog, field, input, inputIn, select } from '../forms.js';
import { notice, toast } from '../widgets.js';

/** @import { GrantOffer, GrantPolicy, Selector } from '../../types.js' */

const USUAL_MINUTES = [5, 15, 30, 60, 120, 240, 480, 1440];

/**
 * @param {GrantPolicy['spec']} spec
 * @returns {string}
 */
function describePolicy(spec) {
  /** @type {(kind: string, names?: string[], selector?: Selector) => string} */
  const place = (kind, names, selector) => {
    const terms = [
      ...Object.entries(selector?.matchLabels ?? {}).map((label) => label.join('=')),
      ...(selector?.matchExpressions ?? []).map(({ key, operator, values = [] }) => [key, operator, ...values].join(' ')),
    ];
    return names ? `${kind} ${names.join(', ')}` : terms.length > 0 ? `${kind} with ${terms.join(', ')}` : `all ${kind}`;
  };
  return `${spec.roles.join(', ')} in ${place('namespaces', spec.namespaces, spec.namespaceSelector)} `
    + `of ${place('clusters', spec.clusters, spec.clusterSelector)}, for up to ${span(secondsOf(spec.maxDuration))}`;
}

/**
 * @param {GrantOffer['status']} offer What the user may ask for.
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
export function askForGrant({ clusters = [], roles = [], onCallRoles = [], maxDuration, policies = [] }, refresh) {
  const longest = Math.max(secondsOf(maxDuration), ...policies.map((policy) => secondsOf(policy.spec.maxDuration)));
  const offered = policies.flatMap((policy) => policy.spec.roles);
  const lengths = [...USUAL_MINUTES.map((minutes) => minutes * 60).filter((seconds) => seconds < longest), longest];

  /** @type {import('../forms.js').Action} */
  async function action({ cluster, namespace, clusterWide, role, roleKind, duration, reason, lasting, onCall }) {
    const { status } = await create('grants', 'Grant', {
      cluster, namespace, role, roleKind, duration, reason: reason.replace(/\s+/g, ' '),
      clusterWide: Boolean(clusterWide), lasting: Boolean(lasting), onCall: Boolean(onCall),
    });
    toast(status.phase === 'Active' ? 'The grant is active.' : 'Your request is waiting for an approver.');
    refresh();
  }

  const shown = dialog({ title: 'Request access', label: 'Send the request', action },
    policies.length > 0 && notice('', el('strong', {}, 'Grant policies offer you'), el('ul', {}, policies.map(({ spec }) => el('li', {}, describePolicy(spec))))),
    el('div', { class: 'fields' },
      field('Cluster', select('cluster', clusters)),
      field('Namespace', input('namespace', { required: true, autofocus: true })),
      field('Role', roles.length > 0
        ? select('role', [...new Set([...offered, ...roles, ...onCallRoles])])
        : input('role', { required: true }, [...new Set([...offered, 'view', 'edit', 'admin', ...onCallRoles])])),
      roles.length === 0 && field('Kind of role', select('roleKind', ['ClusterRole', 'Role'])),
      field('For', select('duration', lengths.map((seconds) => [`${seconds}s`, span(seconds)]), `${Math.min(3600, longest)}s`))),
    field('Reason', el('textarea', { name: 'reason', required: true, rows: 2, placeholder: 'What you need it for. The approver reads this.' })),
    checkbox('clusterWide', 'In the whole cluster, not one namespace', {
      onchange: () => { inputIn(shown, 'namespace').disabled = inputIn(shown, 'clusterWide').checked; },
    }),
    checkbox('lasting', 'With the rights that can outlast it: writing RBAC, impersonating, minting credentials'),
    onCallRoles.length > 0 && checkbox('onCall', `I am on call: activate it now, with shells recorded (${onCallRoles.join(', ')})`));
}
