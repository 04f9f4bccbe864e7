{{- if not (or .Values.etcd.endpoints .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gatehouse.metadata" . | nindent 2 }}
  annotations:
    {{- /* It holds the store and the CA, which neither an uninstall nor a pruning sync may take. */}}
    {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
    {{- mustMergeOverwrite $keep (.Values.persistence.annotations | default dict) | toYaml | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
