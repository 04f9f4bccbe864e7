{{/* The spec of a gateway's pod. */}}
{{- define "gatehouse.pod" -}}
{{- $v := .Values -}}
{{- $selector := include "gatehouse.selector" . | fromYaml -}}
{{- $secrets := include "gatehouse.secrets" . | fromYaml -}}
{{- $inCluster := false -}}
{{- range $v.clusters }}{{ if .inCluster }}{{ $inCluster = true }}{{ end }}{{ end -}}
serviceAccountName: {{ include "gatehouse.serviceAccountName" . | quote }}
automountServiceAccountToken: {{ $inCluster }}
enableServiceLinks: false
{{- /* The rest is for the last audit events, and for closing the store. */}}
terminationGracePeriodSeconds: {{ add $v.shutdown.delaySeconds $v.shutdown.timeoutSeconds 10 }}
securityContext:
  {{- $v.podSecurityContext | default dict | toYaml | nindent 2 }}
{{- range $key, $value := pick $v "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{- dict $key . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- with $v.topologySpreadConstraints }}
topologySpreadConstraints:
{{- range . }}
{{- /* By revision, or a rollout would count the pods that are about to go. */}}
{{- $ours := dict "labelSelector" (dict "matchLabels" $selector) "matchLabelKeys" (list "pod-template-hash") }}
{{- hasKey . "labelSelector" | ternary . (mustMergeOverwrite $ours .) | list | toYaml | nindent 0 }}
{{- end }}
{{- end }}
containers:
- name: gatehouse
  image: {{ include "gatehouse.image" $v.image | quote }}
  imagePullPolicy: {{ $v.image.pullPolicy }}
  args:
  - serve
  - --config=/etc/gatehouse/config/gatehouse.yaml
  - --log-level={{ $v.log.level }}
  - --log-format={{ $v.log.format }}
  {{- with $v.extraEnv }}
  env:
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- with $v.extraEnvFrom }}
  envFrom:
  {{- toYaml . | nindent 2 }}
  {{- end }}
  ports:
  - {name: https, containerPort: 8443}
  - {name: ops, containerPort: 9090}
  {{- if $v.console.externalURL }}
  - {name: console, containerPort: 8444}
  {{- end }}
  {{- /* An embedded store may replay its log and defragment first. */}}
  startupProbe:
    httpGet: {path: /livez, port: ops}
    periodSeconds: 2
    failureThreshold: 150
  livenessProbe:
    httpGet: {path: /livez, port: ops}
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /readyz, port: ops}
    periodSeconds: 2
    timeoutSeconds: 2
    failureThreshold: 3
  {{- /* A refused configuration then shows in `kubectl describe pod`. */}}
  terminationMessagePolicy: FallbackToLogsOnError
  resources:
    {{- $v.resources | default dict | toYaml | nindent 4 }}
  securityContext:
    {{- $v.securityContext | default dict | toYaml | nindent 4 }}
  {{- /* No subPath: such a mount would never see a changed file. */}}
  volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/gatehouse/config, readOnly: true}
  {{- range $name, $volume := $secrets }}
  - {name: {{ $name }}, mountPath: {{ quote $volume.path }}, readOnly: true}
  {{- end }}
  {{- with $v.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumes:
- name: data
  {{- if $v.etcd.endpoints }}
  {{- /* It holds only keys that each start makes anew, so they stay off the node's disk. */}}
  emptyDir: {medium: Memory}
  {{- else }}
  persistentVolumeClaim:
    claimName: {{ $v.persistence.existingClaim | default (include "gatehouse.fullname" .) | quote }}
  {{- end }}
- name: tmp
  emptyDir: {}
- name: config
  configMap:
    name: {{ include "gatehouse.fullname" . | quote }}
{{- range $name, $volume := $secrets }}
- name: {{ $name }}
  secret:
    secretName: {{ quote $volume.secret }}
    defaultMode: 288 # 0440
{{- end }}
{{- with $v.extraVolumes }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}
