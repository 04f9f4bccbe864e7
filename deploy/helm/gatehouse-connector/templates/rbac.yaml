{{- /* An account for the connector, and one for each of the gateway's components. The connector only asks for their tokens. */ -}}
{{- $components := include "connector.components" . | fromYaml -}}
{{- $own := list (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list "kube-system") "verbs" (list "get")) -}}
{{- range $name, $rules := merge (dict "connector" $own) $components }}
{{- $role := list "gatehouse-connector" $.Release.Namespace $name | join ":" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "connector.metadata" (list $ (print "gatehouse-" $name) true) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "connector.metadata" (list $ $role false) | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "connector.metadata" (list $ $role false) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
- {kind: ServiceAccount, name: gatehouse-{{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "connector.metadata" (list . "gatehouse-connector" true) | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
  resourceNames:
  {{- range $name, $_ := $components }}
  - gatehouse-{{ $name }}
  {{- end }}
- {apiGroups: [""], resources: [secrets], resourceNames: [gatehouse-connector-state], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "connector.metadata" (list . "gatehouse-connector" true) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gatehouse-connector}
subjects:
- {kind: ServiceAccount, name: gatehouse-connector, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.mastersStandIn }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "connector.metadata" (list . (list "gatehouse-connector" .Release.Namespace "masters:stand-in" | join ":") false) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gatehouse:masters"}
{{- end }}
