# Keeps the group dev, who have the role edit or admin, from the secrets of the namespace payments.
# docs/reference/security.md says what stays open. Apply it with: gatehouse policy apply --all-kinds -f no-secrets.yaml
apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: payments-secrets}
spec:
  subjects: [{kind: Group, name: dev}]
  namespaces: [payments]
  rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  # A service account's token works without the gateway, and so without these rules.
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  # A running pod has its secrets and its token as files and variables.
  - {apiGroups: [""], resources: [pods/exec, pods/attach, pods/ephemeralcontainers], verbs: ["*"]}
  # A binding could give the secrets to a service account of another namespace.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, update]}
  message: The secrets of payments are for the payments team.
---
apiVersion: gatehouse.auth/v1
kind: AdmissionPolicy
metadata: {name: payments-pods-without-secrets}
spec:
  subjects: [{kind: Group, name: dev}]
  namespaces: [payments]
  # Controllers make pods without the gateway, so each kind with a pod template is listed.
  rules:
  - {apiGroups: [""], resources: [pods, replicationcontrollers], operations: [CREATE, UPDATE]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
  validations:
  - message: >-
      Set automountServiceAccountToken to false, take no variable from a secret, use only configMap, emptyDir,
      downwardAPI and persistentVolumeClaim volumes, and ask for neither hostPID nor a privileged container.
    expression: |
      [object.spec.?jobTemplate.spec.template.spec.orValue(object.spec.?template.spec.orValue(object.spec))].all(pod,
        !pod.?automountServiceAccountToken.orValue(true) && !pod.?hostPID.orValue(false) &&
        pod.?volumes.orValue([]).all(v, has(v.configMap) || has(v.emptyDir) || has(v.downwardAPI) || has(v.persistentVolumeClaim)) &&
        (pod.containers + pod.?initContainers.orValue([])).all(c,
          !c.?securityContext.privileged.orValue(false) &&
          c.?env.orValue([]).all(e, !e.?valueFrom.secretKeyRef.hasValue()) &&
          c.?envFrom.orValue([]).all(e, !has(e.secretRef))))
