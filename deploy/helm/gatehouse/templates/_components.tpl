{{/*
The components that use a cluster's credential, by name, with the rules that the gateway declares
for them. It takes the cluster, and whether that is the home of the gateway's own namespaces.
TestTheChartGrantsWhatEnrollingWould keeps it in step with the code.
*/}}
{{- define "gatehouse.builtInComponents" -}}
{{- $requestHeader := eq (.cluster.handoff | default "") "requestHeader" -}}
policy-cache:
  rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: [list, watch]}
catalog:
  rules: [{nonResourceURLs: [/api, /apis, /readyz], verbs: [get]}]
admission:
  rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]
{{- if $requestHeader }}
front-proxy-checker:
  namespaces: [kube-system]
  rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}]
{{- else }}
forwarder:
  rules:
  - {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
  - {apiGroups: [authentication.k8s.io], resources: ["*"], verbs: [impersonate]}
{{- end }}
{{- if ne (toJson (.cluster.projects).enabled) "false" }}
project-cache:
  rules: [{apiGroups: [""], resources: [namespaces], verbs: [list, watch]}]
{{- end }}
{{- if ne (toJson (.cluster.tokenReview).enabled) "false" }}
token-reviewer:
  rules: [{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}]
{{- end }}
{{- if ne (toJson (.cluster.authorization).modes) `["RBAC"]` }}
access-reviewer:
  rules: [{apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}]
{{- end }}
{{- if ne (toJson (.cluster.grants).enabled) "false" }}
grants:
  rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: [create, get, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [bind]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
fleet-roles:
  rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [create, get, delete, escalate]}]
{{- end }}
{{- if .ownsNamespaces }}
namespace-lifecycle:
  rules: [{apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}]
{{- end }}
{{- end -}}

{{/* Those, as the cluster's own declarations change them. It takes the cluster and the values. */}}
{{- define "gatehouse.components" -}}
{{- $config := .values.config | default dict -}}
{{- $hooks := ($config.admission).hooks -}}
{{- $isDefault := or (eq (len .values.clusters) 1) (eq .cluster.name (toString $config.defaultCluster)) -}}
{{- $ownsNamespaces := and $isDefault (or (kindIs "invalid" $hooks) (has "NamespaceLifecycle" $hooks)) -}}
{{- $components := include "gatehouse.builtInComponents" (dict "cluster" .cluster "ownsNamespaces" $ownsNamespaces) | fromYaml -}}
{{- range .cluster.components -}}
  {{- if .kubeconfig -}}
    {{- $_ := unset $components .name -}}
  {{- else if or (ne .name "forwarder") (hasKey $components "forwarder") -}}
    {{- $_ := set $components .name . -}}
  {{- end -}}
{{- end -}}
{{- toYaml $components -}}
{{- end -}}
