{{/* The host calls nobody outside. See common/_helpers.tpl for the keys. */}}
{{- define "reticent.services" -}}
{{- $policy := .Values.networkPolicy }}
{{- $aggregator := list . "aggregator" }}
{{- $experts := .Values.expert.enabled | ternary (list (include "reticent.peer" (list . "expert") | fromJson)) list }}
{{- if and $policy.enabled (not $policy.members) }}
{{- fail "networkPolicy.members is empty, so nobody could reach the aggregator; list the members' addresses" }}
{{- end -}}
aggregator:
  slim: true
  claims: [state]
  callers:
    grpc: {{ concat $policy.members $policy.clients $experts | toJson }}
{{- if .Values.expert.enabled }}
expert:
  claims: [state]
  config:
    # It learns of withdrawals there.
    host: {name: {{ .Values.name | quote }}, address: {{ include "reticent.address" $aggregator | quote }}}
  calls:
    - {{ include "reticent.call" $aggregator }}
  callers:
    grpc: {{ concat $policy.members $policy.clients | toJson }}
    https: {{ toJson $policy.clients }}
{{- end }}
{{- end }}
