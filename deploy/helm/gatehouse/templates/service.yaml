{{- /* The ops port is left out: it has no authentication, and this Service may be public. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "gatehouse.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- range $key, $value := pick .Values.service "type" "externalTrafficPolicy" "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "gatehouse.selector" . | nindent 4 }}
  ports:
  - name: https
    port: {{ int .Values.service.port }}
    targetPort: https
    {{- with .Values.service.nodePort }}
    nodePort: {{ int . }}
    {{- end }}
  {{- if .Values.console.externalURL }}
  - name: console
    port: {{ int .Values.console.port }}
    targetPort: console
  {{- end }}
