# One account for all of the gateway's components, such as its pod's own. `gatehouse
# cluster enroll` gives each its own instead. Whoever may impersonate any group is as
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
# For handoff: impersonate; with requestHeader, leave out this rule and the next.
- apiGroups: [""]
  resources: [users, groups, serviceaccounts]
  verbs: [impersonate]
# UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
- apiGroups: [authentication.k8s.io]
  resources: ["*"]
  verbs: [impersonate]
# For the project list, and the namespaces of the gateway's own objects.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# For admission, which judges the object that a write replaces.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [get]
# For grants and fleet bindings; with grants.enabled: false on the cluster, leave out this rule and the next two.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings, clusterrolebindings]
  verbs: [create, get, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles]
  verbs: [bind]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [create, get, delete, escalate]
# For the cluster's own tokens.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
# For the authorization modes Node and Upstream.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gatehouse}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gatehouse}
subjects:
- {kind: ServiceAccount, name: gatehouse, namespace: gatehouse}
---
# For handoff: requestHeader, to learn which headers the API server trusts.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gatehouse, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: gatehouse, namespace: gatehouse}
