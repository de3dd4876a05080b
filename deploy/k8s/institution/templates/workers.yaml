{{- /* The silo's other machines. They hold no key and mount no records, but are sent each round's tokens. */}}
{{- $values := .Values.silo }}
{{- if gt (int $values.machines) 1 }}
{{- if not .Values.networkPolicy.enabled }}
{{- fail "silo.machines needs networkPolicy.enabled: nothing else keeps other pods from joining a round" }}
{{- end }}
{{- $silo := list . "silo" }}
{{- $worker := list . "worker" }}
{{- $name := include "reticent.name" $worker }}
{{- $machines := list (include "reticent.peer" $silo | fromJson) (include "reticent.peer" $worker | fromJson) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $worker | nindent 4 }}
spec:
  replicas: {{ sub (int $values.machines) 1 }}
  ordinals: {start: 1}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "reticent.selector" $worker | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "reticent.labels" $worker | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "reticent.podBasics" $silo | nindent 6 }}
      containers:
        - name: worker
          {{- include "reticent.containerBasics" $silo | nindent 10 }}
          args: [worker, --machine, $(MACHINE)]
          env:
            - name: MACHINE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            {{- include "reticent.computeEnv" $silo | nindent 12 }}
            {{- /* The silo's other variables may hold a database's password. */}}
            {{- range $values.env }}
            {{- if regexMatch "^(NCCL_|GLOO_|HF_|CUDA_|(?i:(https?|no)_proxy)$)" .name }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- if $values.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- else }}
            - {name: downloads, mountPath: /state}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        {{- if $values.models }}
        - {{ include "reticent.readOnlyVolume" (list "models" $values.models) }}
        {{- else }}
        - {name: downloads, emptyDir: {}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $worker | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "reticent.selector" $worker | nindent 4 }}
---
# Gloo and NCCL choose their own ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-machines
  labels: {{- include "reticent.labels" $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "reticent.releaseSelector" . | nindent 6 }}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [silo, worker]}]
  policyTypes: [Ingress, Egress]
  ingress: [{from: {{ toJson $machines }}}]
  egress: [{to: {{ toJson $machines }}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "reticent.selector" $worker | nindent 6 }}
  policyTypes: [Egress]
  egress:
    {{- if not $values.models }}
    {{- range $values.egress }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
{{- end }}
