# Developers may open a shell in production...
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: developers-exec-production}
spec:
  subjects: [{kind: Group, name: "sso:developers"}]
  rules: [{apiGroups: [""], resources: [pods/exec], verbs: [get, create]}]
  clusterSelector: {matchLabels: {env: production}}
  namespaces: [shop]
---
# ...but only soon after they have touched a passkey, and once two leads have approved that one command.
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: production-shells}
spec:
  subjects: [{kind: Group, name: "system:authenticated"}]
  clusterSelector:
    matchExpressions: [{key: env, operator: NotIn, values: [staging]}]
  rules:
  - {apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [create]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [update]}
  unless:
    passkeyWithin: 10m
    approvers:
    - {count: 2, subjects: [{kind: Group, name: "sso:leads"}]}
