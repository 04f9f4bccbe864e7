{{/* The names are fixed, as those of the components' accounts are, so a namespace holds one release. */}}
{{- define "connector.selector" -}}
app.kubernetes.io/name: gatehouse-connector
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* It takes the chart's context, a name, and whether the object lies in the release's namespace. */}}
{{- define "connector.metadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 | quote }}
{{- if index . 2 }}
namespace: {{ quote $root.Release.Namespace }}
{{- end }}
labels:
  {{- include "connector.selector" $root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ quote $root.Release.Service }}
  helm.sh/chart: {{ print "gatehouse-connector-" $root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end -}}

{{- define "connector.check" -}}
{{- $v := .Values -}}
{{- if or (not $v.image.repository) (not (or $v.image.tag $v.image.digest)) -}}
  {{- fail "image.repository is required, with image.tag or image.digest" -}}
{{- else if not $v.gateway.url -}}
  {{- fail "gateway.url is required: the gateway's address, as `gatehouse cluster add` prints it" -}}
{{- else if and $v.gateway.fingerprint $v.gateway.ca -}}
  {{- fail "set gateway.fingerprint or gateway.ca, and not both" -}}
{{- else if contains "PRIVATE KEY" $v.gateway.ca -}}
  {{- fail "gateway.ca holds a private key; give it only certificates" -}}
{{- else if and $v.joinToken.value $v.joinToken.existingSecret -}}
  {{- fail "set joinToken.value or joinToken.existingSecret, and not both" -}}
{{- end -}}
{{- end -}}

{{/* The components' rules, by name. TestTheConnectorsChart keeps them in step with the code. */}}
{{- define "connector.components" -}}
forwarder:
- {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
- {apiGroups: [authentication.k8s.io], resources: ["*"], verbs: [impersonate]}
policy-cache:
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: [list, watch]}
catalog:
- {nonResourceURLs: [/api, /apis, /readyz], verbs: [get]}
admission:
- {apiGroups: ["*"], resources: ["*"], verbs: [get]}
access-reviewer:
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .Values.projects.enabled }}
project-cache:
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
{{- if .Values.tokenReview.enabled }}
token-reviewer:
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}
{{- if .Values.grants.enabled }}
grants:
- {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: [create, get, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [bind]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
fleet-roles:
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [create, get, delete, escalate]}
{{- end }}
{{- end -}}
