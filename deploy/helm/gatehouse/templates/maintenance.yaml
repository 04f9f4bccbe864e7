{{- with .Values.maintenance.args }}
{{- if ne (int $.Values.replicas) 0 }}{{ fail "maintenance.args needs replicas: 0, since its commands refuse while a gateway runs" }}{{ end }}
{{- $spec := omit (include "gatehouse.pod" $ | fromYaml) "topologySpreadConstraints" }}
{{- $container := omit (first $spec.containers) "ports" "startupProbe" "livenessProbe" "readinessProbe" }}
{{- $_ := set $container "args" (append . "--config=/etc/gatehouse/config/gatehouse.yaml") }}
{{- $_ = mustMergeOverwrite $container (dict "stdin" true "stdinOnce" true) }}
{{- $_ = set $spec "containers" (list $container) }}
{{- $_ = set $spec "restartPolicy" "Never" }}
apiVersion: v1
kind: Pod
metadata:
  {{- /* Without the selector's labels, so that the Service sends it nothing. */}}
  name: {{ printf "%s-maintenance" (include "gatehouse.fullname" $) | quote }}
  namespace: {{ quote $.Release.Namespace }}
  {{- with omit ($.Values.podLabels | default dict) "app.kubernetes.io/instance" }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $.Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
