{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-deny
  labels: {{- include "reticent.releaseSelector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "reticent.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- range $role, $service := include "reticent.services" . | fromYaml }}
{{- $this := list $ $role }}
{{- $values := get $.Values $role }}
{{- $callers := merge (dict "metrics" $policy.prometheus) $service.callers }}
{{- $calls := concat ($service.calls | default list) ($values.egress | default list) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "reticent.name" $this }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "reticent.selector" $this | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := $callers }}
    {{- /* A rule with no peers would let everyone in. */}}
    {{- if and $peers (or (has $port (list "grpc" "metrics")) (get $values $port)) }}
    - from: {{ toJson $peers }}
      ports: [{port: {{ include "reticent.port" (eq $port "grpc" | ternary $role $port) }}}]
    {{- end }}
    {{- end }}
  {{- if $calls }}
  egress:
    {{- range $calls }}
    - {{ toJson . }}
    {{- end }}
    {{- with $policy.dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
