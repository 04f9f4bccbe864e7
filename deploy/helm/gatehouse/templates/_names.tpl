{{- define "gatehouse.fullname" -}}
{{- $own := contains "gatehouse" .Release.Name | ternary .Release.Name (print .Release.Name "-gatehouse") -}}
{{- .Values.fullnameOverride | default $own -}}
{{- end -}}

{{- define "gatehouse.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "gatehouse.fullname" .) -}}
{{- end -}}

{{- define "gatehouse.selector" -}}
app.kubernetes.io/name: gatehouse
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "gatehouse.labels" -}}
{{ include "gatehouse.selector" . }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
helm.sh/chart: {{ print "gatehouse-" .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end -}}

{{- define "gatehouse.metadata" -}}
name: {{ include "gatehouse.fullname" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "gatehouse.labels" . | nindent 2 }}
{{- end -}}

{{- define "gatehouse.image" -}}
{{- .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end -}}
{{- end -}}
