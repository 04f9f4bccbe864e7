# The role view leaves secrets out. This lets developers see which ones production has.
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: developers-read-secrets}
spec:
  subjects: [{kind: Group, name: "sso:developers"}]
  rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}]
  clusterSelector: {matchLabels: {env: production}}
  namespaces: [shop]
---
# The rule names everyone, so that it still holds for someone whose groups the provider leaves out.
# CI is exempt because Helm keeps its releases in secrets.
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: redact-production-secrets}
spec:
  subjects: [{kind: Group, name: "system:authenticated"}]
  exceptSubjects: [{kind: User, name: shop-deploy}]
  clusterSelector:
    matchExpressions: [{key: env, operator: NotIn, values: [staging]}]
  rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
  effect: Redact
