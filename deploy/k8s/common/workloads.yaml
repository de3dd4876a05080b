{{- range $role, $service := include "reticent.services" . | fromYaml }}
{{- $this := list $ $role }}
{{- $name := include "reticent.name" $this }}
{{- $values := get $.Values $role }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
data: {{- include "reticent.files" $this | trim | nindent 2 }}
{{- range $volume := $service.claims }}
{{- with get $values $volume }}
{{- if not .existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-{{ $volume }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
  annotations:
    # A ledger or an erasure log must outlast `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .size | quote }}}
{{- end }}
{{- end }}
{{- end }}
---
# A state has one process. Unlike a Deployment, a StatefulSet starts no pod until the old one is gone.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}-metrics
  # Otherwise an upgrade would not replace a pod that a bad config keeps from becoming ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "reticent.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "reticent.labels" $this | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "reticent.files" $this | sha256sum)) $.Values.podAnnotations | toYaml | nindent 8 }}
    spec: {{- include "reticent.pod" $this | nindent 6 }}
{{- end }}
