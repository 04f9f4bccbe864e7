{{- /* The connector fills this. It names no data, so that an upgrade leaves the key alone. */ -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "connector.metadata" (list . "gatehouse-connector-state" true) | nindent 2 }}
{{- with .Values.joinToken.value }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "connector.metadata" (list $ "gatehouse-connector-join" true) | nindent 2 }}
data:
  token: {{ b64enc . | quote }}
{{- end }}
{{- with .Values.gateway.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "connector.metadata" (list $ "gatehouse-connector-ca" true) | nindent 2 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
