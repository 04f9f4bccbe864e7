# docs/guides/fleet.md has a whole example. Give each release a namespace of its own: whoever can read its Secrets,
# or run a pod in it, is an administrator of this cluster.

image:
  # Required, with a tag or a digest. It is the gateway's image, and a released chart has the release's.
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# Entries of the form {name: SECRET}.
imagePullSecrets: []

gateway:
  # Required: https://HOST[:PORT].
  url: ""
  # At most one of these verifies the gateway, and otherwise the system's roots do:
  # what `gatehouse fingerprint` prints, or the CA's certificates in PEM form.
  fingerprint: ""
  ca: ""

# What `gatehouse cluster add` has printed. It is needed only until the first connector has joined.
joinToken:
  # The token itself, best given with --set-file joinToken.value=FILE.
  value: ""
  # Or a Secret that has it under the key token.
  existingSecret: ""

# They share one key, which they keep in a Secret. That is deleted with the release.
replicas: 2

# As in the Cluster's spec, where they must be turned off too. The cluster then has no account for that feature.
grants: {enabled: true}
projects: {enabled: true}
tokenReview: {enabled: true}

# For a cluster that refuses to impersonate system:masters, such as GKE Autopilot. It binds cluster-admin to
# the group gatehouse:masters, in which the gateway's administrators then come.
mastersStandIn: false

log: {level: info, format: json}

# For HTTPS_PROXY, for one.
extraEnv: []
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 512Mi}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# By default the connectors prefer different nodes.
affinity: {}
