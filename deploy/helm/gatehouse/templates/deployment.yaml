{{- include "gatehouse.check" . -}}
{{- $v := .Values -}}
{{- $selector := include "gatehouse.selector" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gatehouse.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $v.replicas }}
  {{- if $v.etcd.endpoints }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- /* Load balancers take a new pod in before the next old one goes. */}}
  minReadySeconds: 5
  {{- else }}
  {{- /* A second pod could never lock the data folder. */}}
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- mustMerge (dict) $selector ($v.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := dict "gatehouse.auth/config-checksum" (include "gatehouse.restartChecksum" .) }}
        {{- mustMerge $checksum ($v.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "gatehouse.pod" . | nindent 6 }}
