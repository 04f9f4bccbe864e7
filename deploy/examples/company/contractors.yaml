# Contractors edit in staging...
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: contractors-edit-staging}
spec:
  subjects: [{kind: Group, name: "sso:contractors"}]
  clusterRole: edit
  clusterSelector: {matchLabels: {env: staging}}
  namespaces: [shop]
---
# ...from the office, during its hours. Behind a load balancer, set trustedProxies so that the gateway sees their address.
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: contractors-in-the-office}
spec:
  subjects: [{kind: Group, name: "sso:contractors"}]
  clusterSelector: {}
  rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]
  unless:
    networks: [192.0.2.0/24]
    hours: [{days: [Mon, Tue, Wed, Thu, Fri], from: "09:00", to: "18:00", timeZone: Europe/Berlin}]
