{{/* The host calls nobody. See common/_helpers.tpl for the keys. */}}
{{- define "reticent.services" -}}
{{- $policy := .Values.networkPolicy }}
{{- if and $policy.enabled (not $policy.members) }}
{{- fail "networkPolicy.members is empty, so nobody could reach the aggregator; list the members' addresses" }}
{{- end -}}
aggregator:
  slim: true
  claims: [state]
  callers:
    grpc: {{ concat $policy.members $policy.clients | toJson }}
{{- if .Values.expert.enabled }}
expert:
  claims: [state]
  callers:
    grpc: {{ concat $policy.members $policy.clients | toJson }}
    https: {{ toJson $policy.clients }}
{{- end }}
{{- end }}
