{{- range $role, $service := include "reticent.services" . | fromYaml }}
{{- $this := list $ $role }}
{{- $values := get $.Values $role }}
{{- $exposed := $values.service | default dict }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "reticent.name" $this }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
  {{- with $exposed.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $exposed.type | default "ClusterIP" }}
  {{- if has $exposed.type (list "LoadBalancer" "NodePort") }}
  # Keeps the caller's address, for the NetworkPolicy to judge.
  externalTrafficPolicy: Local
  {{- end }}
  {{- if $service.sidecar }}
  # A pod is ready only when all its containers are, and the service must stay reachable while its sidecar is down.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "reticent.selector" $this | nindent 4 }}
  ports:
    - {name: grpc, port: {{ include "reticent.port" $role }}, targetPort: grpc}
    {{- range $port, $open := pick $values "https" "console" }}
    {{- if $open }}
    - {name: {{ $port }}, port: {{ include "reticent.port" $port }}, targetPort: {{ $port }}}
    {{- end }}
    {{- end }}
---
# Metrics have no authentication, so they have a Service that is never exposed.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "reticent.name" $this }}-metrics
  labels: {{- include "reticent.labels" $this | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "reticent.selector" $this | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "reticent.port" "metrics" }}, targetPort: metrics}
{{- end }}
