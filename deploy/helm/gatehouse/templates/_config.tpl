{{/* The gateway's configuration. It is built as data and encoded once, so no value can become YAML or a template. */}}
{{- define "gatehouse.config" -}}
{{- $v := .Values -}}
{{- $own := dict
  "apiVersion" "gatehouse.auth/v1" "kind" "GatewayConfiguration"
  "listen" ":8443" "opsListen" ":9090" "dataDir" "/data"
  "shutdownDelay" (printf "%ds" (int $v.shutdown.delaySeconds))
  "shutdownTimeout" (printf "%ds" (int $v.shutdown.timeoutSeconds))
  "authorization" (dict "adminGroups" ($v.adminGroups | default list) "auditorGroups" ($v.auditorGroups | default list)) -}}
{{- with $v.externalURL -}}
  {{- $_ := set $own "externalURL" . -}}
{{- end -}}
{{- with $v.console.externalURL -}}
  {{- $_ := set $own "console" (dict "listen" ":8444" "externalURL" .) -}}
{{- end -}}
{{- if dig "history" "enabled" false $v.AsMap -}}
  {{- $_ := set $own "history" (dict "enabled" true) -}}
  {{- if dig "history" "postgres" "existingSecret" "" $v.AsMap -}}
    {{- $_ := set $own.history "postgres" (dict "urlFile" "/etc/gatehouse/postgres/url") -}}
  {{- end -}}
{{- end -}}
{{- if $v.tls.existingSecret -}}
  {{- $_ := set $own "tls" (dict "certFile" "/etc/gatehouse/tls/tls.crt" "keyFile" "/etc/gatehouse/tls/tls.key") -}}
  {{- with $v.tls.caKey -}}
    {{- $_ := set $own.tls "caFile" (print "/etc/gatehouse/tls/" .) -}}
  {{- end -}}
{{- end -}}
{{- with $v.etcd.endpoints -}}
  {{- $_ := set $own "storage" (dict "etcd" (dict "endpoints" .
    "caFile" "/etc/gatehouse/etcd/ca.crt" "certFile" "/etc/gatehouse/etcd/tls.crt" "keyFile" "/etc/gatehouse/etcd/tls.key")) -}}
{{- end -}}
{{- $clusters := list -}}
{{- range $v.clusters -}}
  {{- $cluster := omit . "kubeconfigSecret" -}}
  {{- with .kubeconfigSecret -}}
    {{- $_ := set $cluster "kubeconfig" (printf "/etc/gatehouse/kubeconfigs/%s/%s" .name (.key | default "kubeconfig")) -}}
  {{- end -}}
  {{- $clusters = append $clusters $cluster -}}
{{- end -}}
{{- $_ := set $own "clusters" $clusters -}}
{{- mustMergeOverwrite ($v.config | default dict | deepCopy) $own | toYaml -}}
{{- end -}}

{{/* It changes with the keys that take a restart. A running gateway reloads the others. */}}
{{- define "gatehouse.restartChecksum" -}}
{{- omit (include "gatehouse.config" . | fromYaml) "clusters" "defaultCluster" "services" "login" "grants" "approvals" | toJson | sha256sum -}}
{{- end -}}

{{/* Each Secret's volume, with its name and its place. */}}
{{- define "gatehouse.secrets" -}}
{{- with .Values.ca.existingSecret }}
ca: {secret: {{ quote . }}, path: /data/pki}
{{- end }}
{{- with .Values.tls.existingSecret }}
tls: {secret: {{ quote . }}, path: /etc/gatehouse/tls}
{{- end }}
{{- with .Values.etcd.existingSecret }}
etcd: {secret: {{ quote . }}, path: /etc/gatehouse/etcd}
{{- end }}
{{- with dig "history" "postgres" "existingSecret" "" .Values.AsMap }}
postgres: {secret: {{ quote . }}, path: /etc/gatehouse/postgres}
{{- end }}
{{- $names := list }}
{{- range .Values.clusters }}
  {{- with .kubeconfigSecret }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- range uniq $names }}
{{- /* A Secret's name may be too long for a volume's, or have dots. */}}
kubeconfigs-{{ sha256sum . | trunc 10 }}: {secret: {{ quote . }}, path: {{ print "/etc/gatehouse/kubeconfigs/" . | quote }}}
{{- end }}
{{- end -}}
