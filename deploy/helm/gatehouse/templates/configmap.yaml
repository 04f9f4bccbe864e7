apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gatehouse.metadata" . | nindent 2 }}
data:
  {{- dict "gatehouse.yaml" (print (include "gatehouse.config" .) "\n") | toYaml | nindent 2 }}
