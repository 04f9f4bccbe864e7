# docs/guides/install.md has whole examples. Every Secret named here must exist in the release's namespace.

image:
  # Required, with a tag or a digest. A released chart has the release's; in a checkout, `make image` builds one.
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# Entries of the form {name: SECRET}.
imagePullSecrets: []

# More than one needs etcd and ca.
replicas: 1

maintenance:
  # With replicas: 0, a command to run once on the gateway's volumes, such as [restore, "-"].
  args: []

# https://HOST[:PORT], for kubeconfigs and the serving certificate. Empty means
# https://127.0.0.1:8443, which suits `kubectl port-forward`.
externalURL: ""

console:
  # https://HOST[:PORT] turns the web console on, as the Service's port below. It must be another origin than externalURL.
  externalURL: ""
  port: 8444

# Bound to gatehouse:admin and gatehouse:auditor in the gateway's own policy.
adminGroups: []
auditorGroups: []

# The configuration's clusters, with one further key. Each has one of
#   inCluster: true                             the pod's account, which gets the components' rights
#   kubeconfigSecret: {name: SECRET, key: KEY}  such as `gatehouse cluster enroll` wrote; KEY defaults to kubeconfig
#   kubeconfig: PATH                            a file from extraVolumes
clusters: []

# The configuration's other keys, such as grants and approvals. Those that the chart sets itself are refused.
config:
  audit:
    path: "-"

history:
  # Keeps audit events for searches, simulations and reports. config.history takes retention and maxSizeMiB.
  enabled: false
  postgres:
    # With the key url. Without it, the history is SQLite on the volume, which needs the embedded store.
    existingSecret: ""

ca:
  # With ca.crt, ca.key and optionally seal.key. Without it, the gateway makes a CA on its volume.
  existingSecret: ""

tls:
  # With tls.crt and tls.key. Without it, the gateway's CA issues the serving certificate.
  existingSecret: ""
  # The key in that Secret, such as ca.crt, of what generated kubeconfigs trust.
  caKey: ""

etcd:
  # https://HOST:PORT each. With none, the store is embedded and kept on the volume.
  endpoints: []
  # With ca.crt, tls.crt and tls.key: etcd's CA and the gateway's client certificate.
  existingSecret: ""

# The volume for the embedded store. The claim outlives the release.
persistence:
  existingClaim: ""
  # Empty means the cluster's default.
  storageClassName: ""
  size: 8Gi
  annotations: {}

service:
  type: ClusterIP
  port: 443
  # 0 lets the cluster choose.
  nodePort: 0
  externalTrafficPolicy: ""
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  annotations: {}

serviceAccount:
  create: true
  # Empty means the workload's name.
  name: ""
  annotations: {}

rbac:
  # The components' roles, for a cluster with inCluster.
  create: true

log:
  level: info
  format: json

shutdown:
  # How long a pod serves on after SIGTERM, while load balancers learn that it is going.
  delaySeconds: 5
  # How long requests may finish after that.
  timeoutSeconds: 25

# Made only for several replicas: for one it would block every drain of its node.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# An entry without a labelSelector gets the release's.
topologySpreadConstraints:
- {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
- {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# With limits.memory, callers share half of that, and otherwise 256 MiB. config.limits.memoryMiB overrides both.
resources:
  requests: {cpu: 100m, memory: 256Mi}

# Where the platform assigns IDs, as OpenShift does, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each start would open the CA's key to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
# As in a container, such as for the OTEL_ variables.
extraEnv: []
extraEnvFrom: []
# For other files that the configuration names.
extraVolumes: []
extraVolumeMounts: []

# The name of the workload, its Service and its claim. Empty means RELEASE-gatehouse, or RELEASE if that says gatehouse.
fullnameOverride: ""
