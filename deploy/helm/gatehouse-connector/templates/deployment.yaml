{{- include "connector.check" . -}}
{{- $v := .Values -}}
{{- $selector := include "connector.selector" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "connector.metadata" (list . "gatehouse-connector" true) | nindent 2 }}
spec:
  replicas: {{ int $v.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- mustMerge (dict) $selector ($v.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* So that a new token is used at once. */}}
        {{- $checksum := dict "gatehouse.auth/join-checksum" (print "connector " $v.joinToken.value | sha256sum | trunc 16) }}
        {{- mustMerge $checksum ($v.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: gatehouse-connector
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        {{- $v.podSecurityContext | default dict | toYaml | nindent 8 }}
      {{- range $key, $value := pick $v "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- if $v.affinity }}
        {{- toYaml $v.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ toJson $selector }}}}
        {{- end }}
      containers:
      - name: connector
        image: {{ print $v.image.repository (empty $v.image.tag | ternary "" ":") $v.image.tag (empty $v.image.digest | ternary "" "@") $v.image.digest | quote }}
        imagePullPolicy: {{ $v.image.pullPolicy }}
        args:
        - connector
        - {{ print "--gateway=" $v.gateway.url | quote }}
        {{- with trim $v.gateway.fingerprint }}
        - --fingerprint={{ . }}
        {{- end }}
        {{- if $v.gateway.ca }}
        - --ca-file=/etc/gatehouse/gateway/ca.crt
        {{- end }}
        - --token-file=/etc/gatehouse/join/token
        - {{ print "--namespace=" .Release.Namespace | quote }}
        - --state-secret=gatehouse-connector-state
        - --ops-listen=:9090
        - --log-level={{ $v.log.level }}
        - --log-format={{ $v.log.format }}
        {{- with $v.extraEnv }}
        env:
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: ops, containerPort: 9090}
        livenessProbe:
          httpGet: {path: /livez, port: ops}
          timeoutSeconds: 5
          failureThreshold: 6
        {{- /* No traffic comes in. This has a rolling update wait until the new connector is attached. */}}
        readinessProbe:
          httpGet: {path: /readyz, port: ops}
          periodSeconds: 2
          timeoutSeconds: 2
        {{- /* A refusal then shows in `kubectl describe pod`. */}}
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          {{- $v.resources | default dict | toYaml | nindent 10 }}
        securityContext:
          {{- $v.securityContext | default dict | toYaml | nindent 10 }}
        volumeMounts:
        - {name: join, mountPath: /etc/gatehouse/join, readOnly: true}
        {{- if $v.gateway.ca }}
        - {name: gateway, mountPath: /etc/gatehouse/gateway, readOnly: true}
        {{- end }}
      volumes:
      - name: join
        secret:
          secretName: {{ $v.joinToken.existingSecret | default "gatehouse-connector-join" | quote }}
          optional: true
          defaultMode: 288 # 0440
      {{- if $v.gateway.ca }}
      - name: gateway
        configMap: {name: gatehouse-connector-ca}
      {{- end }}
{{- if gt (int $v.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "connector.metadata" (list . "gatehouse-connector" true) | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* While the gateway is away no pod is ready, and that must not block a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
{{- end }}
