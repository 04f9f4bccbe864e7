# What the gateway needs in a cluster. Whoever may impersonate any group is as
# strong as cluster-admin, so guard this account's token as you would that.
apiVersion: v1
kind: Namespace
metadata: {name: gatehouse}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gatehouse, namespace: gatehouse}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gatehouse}
rules:
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings, clusterroles, clusterrolebindings]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [users, groups, serviceaccounts]
  verbs: [impersonate]
- apiGroups: [authentication.k8s.io]
  resources: [uids]
  verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gatehouse}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gatehouse}
subjects:
- {kind: ServiceAccount, name: gatehouse, namespace: gatehouse}
