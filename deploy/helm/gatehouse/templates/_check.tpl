{{/* Values that contradict each other. The schema could refuse them too, but not say why. */}}
{{- define "gatehouse.check" -}}
{{- $v := .Values -}}
{{- $faults := list -}}
{{- if not (and $v.image.repository (or $v.image.tag $v.image.digest)) -}}
  {{- $faults = append $faults "image: set image.repository, and image.tag or image.digest; `make image` builds one to push to your registry" -}}
{{- end -}}
{{- if and (gt (int $v.replicas) 1) (not $v.etcd.endpoints) -}}
  {{- $faults = append $faults "replicas: more than one needs etcd.endpoints, since the embedded store serves one pod" -}}
{{- end -}}
{{- if and (or $v.etcd.endpoints (gt (int $v.replicas) 1)) (not $v.ca.existingSecret) -}}
  {{- $faults = append $faults "ca.existingSecret: is needed with an external etcd or several replicas, or each pod would make a CA of its own" -}}
{{- end -}}
{{- if ne (empty $v.etcd.endpoints) (empty $v.etcd.existingSecret) -}}
  {{- $faults = append $faults "etcd: endpoints and existingSecret go together, since whoever can write to etcd can mint tokens" -}}
{{- end -}}
{{- if and $v.etcd.endpoints $v.persistence.existingClaim -}}
  {{- $faults = append $faults "persistence.existingClaim: has no use with etcd.endpoints; set one of them" -}}
{{- end -}}
{{- if and $v.etcd.endpoints (dig "history" "enabled" false $v.AsMap) (not (dig "history" "postgres" "existingSecret" "" $v.AsMap)) -}}
  {{- $faults = append $faults "history.postgres.existingSecret: is needed with etcd.endpoints, since the pods then have no volume that lasts" -}}
{{- end -}}
{{- if and $v.tls.existingSecret (not $v.externalURL) -}}
  {{- $faults = append $faults "externalURL: is needed with tls.existingSecret, and must be a name on that certificate" -}}
{{- end -}}
{{- if and $v.tls.caKey (not $v.tls.existingSecret) -}}
  {{- $faults = append $faults "tls.caKey: needs tls.existingSecret" -}}
{{- end -}}
{{- if and $v.console.externalURL (eq (int $v.console.port) (int $v.service.port)) -}}
  {{- $faults = append $faults "console.port: must differ from service.port" -}}
{{- end -}}
{{- if not (or $v.serviceAccount.create $v.serviceAccount.name) -}}
  {{- $faults = append $faults "serviceAccount.name: is needed with serviceAccount.create: false" -}}
{{- end -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]*$" (include "gatehouse.fullname" .)) -}}
  {{- $faults = append $faults "fullnameOverride: is needed, since a Service's name must begin with a letter and have no dot" -}}
{{- end -}}
{{- range $key, $_ := include "gatehouse.selector" . | fromYaml -}}
  {{- if hasKey ($v.podLabels | default dict) $key -}}
    {{- $faults = append $faults (printf "podLabels: %s selects the pods, and cannot be changed" $key) -}}
  {{- end -}}
{{- end -}}

{{- $names := list -}}
{{- range $i, $cluster := $v.clusters -}}
  {{- if ne 1 (list .inCluster .kubeconfigSecret .kubeconfig | compact | len) -}}
    {{- $faults = append $faults (printf "clusters[%d]: needs exactly one of inCluster, kubeconfigSecret and kubeconfig" $i) -}}
  {{- end -}}
  {{- if has .name $names -}}
    {{- $faults = append $faults (printf "clusters[%d].name: another cluster is already called %q" $i .name) -}}
  {{- end -}}
  {{- $names = append $names .name -}}
{{- end -}}

{{- $config := $v.config | default dict -}}
{{- if and $config.defaultCluster (not (has $config.defaultCluster $names)) -}}
  {{- $faults = append $faults (printf "config.defaultCluster: %s is not among the clusters %q" (toJson $config.defaultCluster) $names) -}}
{{- end -}}
{{- $instead := dict
  "listen" "service.port" "opsListen" "the container's port called ops" "dataDir" "persistence"
  "externalURL" "externalURL" "clusters" "clusters" "shutdownDelay" "shutdown.delaySeconds" "shutdownTimeout" "shutdown.timeoutSeconds"
  "tls.certFile" "tls.existingSecret" "tls.keyFile" "tls.existingSecret" "storage.etcd" "etcd"
  "console.listen" "console.externalURL" "console.externalURL" "console.externalURL"
  "authorization.adminGroups" "adminGroups" "authorization.auditorGroups" "auditorGroups" -}}
{{- range $path, $value := $instead -}}
  {{- $keys := splitList "." $path -}}
  {{- $within := eq (len $keys) 1 | ternary $config (get $config (first $keys) | default dict) -}}
  {{- if hasKey $within (last $keys) -}}
    {{- $faults = append $faults (printf "config.%s: the chart sets it; use %s" $path $value) -}}
  {{- end -}}
{{- end -}}

{{- with $faults -}}
  {{- fail (printf "the values are not valid:\n  %s" (join "\n  " .)) -}}
{{- end -}}
{{- end -}}
