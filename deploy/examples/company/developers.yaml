# Developers edit in staging, and view in production. Leads view both, so that they see the diffs that they approve.
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: developers-edit-staging}
spec:
  subjects: [{kind: Group, name: "sso:developers"}]
  clusterRole: edit
  clusterSelector: {matchLabels: {env: staging}}
  namespaces: [shop]
---
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: developers-view-production}
spec:
  subjects: [{kind: Group, name: "sso:developers"}]
  clusterRole: view
  clusterSelector: {matchLabels: {env: production}}
  namespaces: [shop]
---
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: leads-view}
spec:
  subjects: [{kind: Group, name: "sso:leads"}]
  clusterRole: view
  clusterSelector:
    matchExpressions: [{key: env, operator: In, values: [staging, production]}]
  namespaces: [shop]
---
# To change production, a developer asks for a grant, which one lead approves.
apiVersion: gatehouse.auth/v1
kind: GrantPolicy
metadata: {name: production-edit}
spec:
  requesters: [{kind: Group, name: "sso:developers"}]
  roles: [edit]
  clusterSelector: {matchLabels: {env: production}}
  namespaces: [shop]
  maxDuration: 2h
  approvers:
  - {count: 1, subjects: [{kind: Group, name: "sso:leads"}]}
