{{/* Only the silo calls out of the institution. See common/_helpers.tpl for the keys. */}}
{{- define "reticent.services" -}}
{{- $policy := .Values.networkPolicy }}
{{- $host := .Values.host }}
{{- $silo := list . "silo" }}
{{- $auditor := list . "auditor" }}
{{- $retriever := list . "retriever" }}
{{- $serves := or .Values.silo.https (hasKey .Values.silo.config "serving") }}
{{- if and $policy.enabled (not $policy.host) }}
{{- fail "networkPolicy.host is empty, so the silo could not reach the aggregator; list the host's addresses" }}
{{- end -}}
silo:
  claims: [state]
  {{- $gpus := int .Values.silo.gpus }}
  # With several devices it keeps the base model in main memory, beside a process for each.
  limits: {cpu: {{ max 4 (mul 2 $gpus) }}, memory: {{ add 16 (mul 8 $gpus) }}Gi}
  env:
    {{- if gt $gpus 1 }}
    RETICENT_DEVICES: {{ $gpus }}
    {{- end }}
    {{- if gt (int .Values.silo.machines) 1 }}
    RETICENT_MACHINES: {{ int .Values.silo.machines }}
    RETICENT_RENDEZVOUS: {{ include "reticent.name" $silo }}-0.{{ include "reticent.name" $silo }}-metrics:7453
    {{- end }}
  files:
    site.yaml: {{ toJson .Values.site }}
  config:
    site: /config/site.yaml
    host:
      name: {{ $host.name | quote }}
      address: {{ $host.address | quote }}
      {{- with $host.proxy }}
      proxy: {{ . | quote }}
      {{- end }}
      {{- with $host.tlsName }}
      tls_name: {{ . | quote }}
      {{- end }}
    auditor: {{ include "reticent.address" $auditor }}
    {{- if .Values.retriever.enabled }}
    retriever: {{ include "reticent.address" $retriever }}
    {{- end }}
  {{- if (.Values.silo.vllm).enabled }}
    {{- include "reticent.vllm.check" . }}
    serving:
      server: {{ include "reticent.vllm.server" . }}
  {{- if not .Values.silo.paused }}
  sidecar: {{- include "reticent.vllm.sidecar" . | nindent 4 }}
  {{- end }}
  {{- end }}
  callers:
    console: {{ toJson ($policy.officers | default list) }}
    grpc: {{ prepend ($serves | ternary $policy.clients list) (include "reticent.peer" $auditor | fromJson) | toJson }}
    https: {{ toJson $policy.clients }}
  calls:
    - {{ include "reticent.call" $auditor }}
    {{- if .Values.retriever.enabled }}
    - {{ include "reticent.call" $retriever }}
    {{- end }}
    - to: {{ toJson $policy.host }}
      ports:
        - port: {{ splitList ":" ($host.proxy | default $host.address) | last | int }}
        {{- with $host.expertPort }}
        - port: {{ int . }}
        {{- end }}
auditor:
  slim: true
  claims: [state]
  files:
    site.yaml: {{ toJson .Values.site }}
  config:
    site: /config/site.yaml
    silo: {{ include "reticent.address" $silo }}
    {{- if .Values.retriever.enabled }}
    retriever: {address: {{ include "reticent.address" $retriever | quote }}}
    {{- end }}
  callers:
    grpc:
      - {{ include "reticent.peer" $silo }}
      {{- if .Values.retriever.enabled }}
      - {{ include "reticent.peer" $retriever }}
      {{- end }}
  calls:
    - {{ include "reticent.call" $silo }}
    {{- if .Values.retriever.enabled }}
    - {{ include "reticent.call" $retriever }}
    {{- end }}
{{- if .Values.retriever.enabled }}
retriever:
  claims: [state, index]
  config:
    index: /index/index
    auditor: {{ include "reticent.address" $auditor }}
  callers:
    grpc: {{ concat (list (include "reticent.peer" $auditor | fromJson) (include "reticent.peer" $silo | fromJson)) $policy.clients | toJson }}
    https: {{ toJson $policy.clients }}
  calls:
    - {{ include "reticent.call" $auditor }}
{{- end }}
{{- end }}
