# Without this rule, an agent could write once its owner approves. With it, the owner is not even asked.
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: agents-only-read}
spec:
  subjects: [{kind: Group, name: "gatehouse:agents"}]
  clusterSelector: {}
  rules: [{apiGroups: ["*"], resources: ["*"], verbs: [create, update, patch, delete]}]
  message: Agents only read here.
