{{/*
Both charts link this folder. Each defines "reticent.services": for every service that it runs,

  config    the keys of its config that the chart sets
  slim      whether it runs without torch
  claims    the volumes that it writes
  limits    its resource limits, where the values give none
  env       its own environment variables
  files     other files to put beside its config
  callers   who may reach its gRPC, HTTPS and console ports, as NetworkPolicy peers
  calls     whom it may reach, as NetworkPolicy egress rules
  sidecar   a second `container` for its pod, the `volumes` that this adds, and the service's own `mounts` of them

A helper takes (list $ ROLE).
*/}}

{{- define "reticent.name" -}}
{{ (first .).Release.Name }}-{{ last . }}
{{- end }}

{{- define "reticent.port" -}}
{{ get (dict "aggregator" 7440 "expert" 7441 "silo" 7450 "auditor" 7451 "retriever" 7452 "https" 8443 "console" 8444 "metrics" 9440) . }}
{{- end }}

{{- define "reticent.address" -}}
{{ include "reticent.name" . }}:{{ include "reticent.port" (last .) }}
{{- end }}

{{- define "reticent.releaseSelector" -}}
app.kubernetes.io/name: reticent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reticent.selector" -}}
{{ include "reticent.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "reticent.labels" -}}
{{ include "reticent.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/*
Whether cert-manager issues a service's certificate. Never an auditor's: its verdicts outlive its certificate, so
each one must be kept in order to be revoked, and cert-manager keeps none.
*/}}
{{- define "reticent.certManager" -}}
{{ if and (first .).Values.pki.certManager.issuerRef (ne (last .) "auditor") }}true{{ end }}
{{- end }}

{{/* A service of this release, as a NetworkPolicy peer. */}}
{{- define "reticent.peer" -}}
{{ dict "podSelector" (dict "matchLabels" (include "reticent.selector" . | fromYaml)) | toJson }}
{{- end }}

{{- define "reticent.call" -}}
{"to": [{{ include "reticent.peer" . }}], "ports": [{"port": {{ include "reticent.port" (last .) }}}]}
{{- end }}

{{/* The files of a service's ConfigMap. */}}
{{- define "reticent.files" -}}
{{- $role := last . }}
{{- $service := get (include "reticent.services" (first .) | fromYaml) $role }}
{{- $values := get (first .).Values $role }}
{{- $own := deepCopy ($service.config | default dict) }}
{{- $_ := set $own "pki" "/pki" }}
{{- $_ := set $own "state" (printf "/state/%s" $role) }}
{{- $_ := set $own "listen" (printf "0.0.0.0:%s" (include "reticent.port" $role)) }}
{{- $_ := set $own "metrics" (printf "0.0.0.0:%s" (include "reticent.port" "metrics")) }}
{{- if $values.https }}
{{- $_ := merge $own (dict "serving" (dict "https" (printf "0.0.0.0:%s" (include "reticent.port" "https")))) }}
{{- end }}
{{- if $values.console }}
{{- $_ := set $own "console" (dict "https" (printf "0.0.0.0:%s" (include "reticent.port" "console"))) }}
{{- end }}
{{- $config := mergeOverwrite (deepCopy $values.config) $own }}
{{- range $name, $content := merge (dict (printf "%s.yaml" $role) $config) ($service.files | default dict) }}
{{ $name }}: |
  {{- toYaml $content | nindent 2 }}
{{- end }}
{{- end }}
