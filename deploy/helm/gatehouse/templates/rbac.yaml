{{- /* A role for each component, so that a reviewer sees what each right is for. */ -}}
{{- if .Values.rbac.create }}
{{- range $cluster := .Values.clusters }}
{{- if $cluster.inCluster }}
{{- range $name, $component := include "gatehouse.components" (dict "cluster" $cluster "values" $.Values) | fromYaml }}
{{- $role := list (include "gatehouse.fullname" $) $.Release.Namespace $cluster.name $name | join ":" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "gatehouse.labels" $ | nindent 4 }}
rules:
  {{- toYaml $component.rules | nindent 2 }}
{{- range $namespace := $component.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty $namespace | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: {{ quote $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gatehouse.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $role }}
subjects:
- kind: ServiceAccount
  name: {{ include "gatehouse.serviceAccountName" $ | quote }}
  namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
