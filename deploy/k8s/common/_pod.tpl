{{- define "reticent.pod" -}}
{{- $top := first . }}
{{- $role := last . }}
{{- $name := include "reticent.name" . }}
{{- $service := get (include "reticent.services" $top | fromYaml) $role }}
{{- $values := get $top.Values $role }}
{{- $pki := $top.Values.pki -}}
{{ include "reticent.podBasics" . }}
containers:
  - name: {{ $role }}
    {{- include "reticent.containerBasics" . | nindent 4 }}
    {{- if $values.paused }}
    command: [bash, -c, "trap exit TERM; sleep infinity & wait"]
    {{- else }}
    args: [serve, {{ $role }}, --config, /config/{{ $role }}.yaml]
    {{- end }}
    env:
      # For commands run with `kubectl exec`.
      - {name: RETICENT_PKI, value: /pki}
      - {name: RETICENT_STATE, value: /state/{{ $role }}}
      {{- include "reticent.computeEnv" . | nindent 6 }}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    ports:
      - {name: grpc, containerPort: {{ include "reticent.port" $role }}}
      - {name: metrics, containerPort: {{ include "reticent.port" "metrics" }}}
      {{- range $port, $open := pick $values "https" "console" }}
      {{- if $open }}
      - {name: {{ $port }}, containerPort: {{ include "reticent.port" $port }}}
      {{- end }}
      {{- end }}
    {{- if not $values.paused }}
    # The kubelet's gRPC probe cannot show a certificate. A service answers only once its models are loaded.
    startupProbe:
      httpGet: {port: metrics, path: /healthz}
      periodSeconds: 2
      timeoutSeconds: 5
      failureThreshold: 1800
    readinessProbe:
      tcpSocket: {port: grpc}
      timeoutSeconds: 5
    livenessProbe:
      httpGet: {port: metrics, path: /healthz}
      periodSeconds: 30
      timeoutSeconds: 25
      failureThreshold: 10
    {{- end }}
    volumeMounts:
      - {name: config, mountPath: /config, readOnly: true}
      - {name: pki, mountPath: /pki, readOnly: true}
      - {name: trusted, mountPath: /pki/trusted, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- if or $values.https $values.console }}
      - {name: api-keys, mountPath: /pki/keys, readOnly: true}
      {{- end }}
      {{- if $values.gpus }}
      - {name: shm, mountPath: /dev/shm}
      {{- end }}
      {{- range $service.claims }}
      - {name: {{ . }}, mountPath: /{{ . }}}
      {{- end }}
      {{- range keys (pick $values "data" "models" "extra") | sortAlpha }}
      {{- if get $values . }}
      - {name: {{ . }}, mountPath: /{{ . }}, readOnly: true}
      {{- end }}
      {{- end }}
      {{- range ($service.sidecar).mounts }}
      - {{ toJson . }}
      {{- end }}
  {{- with ($service.sidecar).container }}
  - {{ toJson . }}
  {{- end }}
volumes:
  - name: config
    configMap: {name: {{ $name }}}
  # A pod gets its own role's key, and no other. No mount uses subPath, so renewals reach a running pod.
  - name: pki
    projected:
      defaultMode: 0440
      sources:
        - secret:
            {{- if include "reticent.certManager" . }}
            name: {{ $name }}-certificate
            items: [{key: tls-combined.pem, path: {{ $role }}.pem}]
            {{- else }}
            name: {{ $pki.secret | quote }}
            items: [{key: {{ $role }}.pem, path: {{ $role }}.pem}]
            {{- end }}
        - configMap:
            name: {{ $pki.trusted | quote }}
            items: [{key: {{ $top.Values.name }}.crt, path: root.crt}]
  - name: trusted
    configMap: {name: {{ $pki.trusted | quote }}}
  - name: tmp
    emptyDir: {}
  {{- if or $values.https $values.console }}
  - name: api-keys
    secret: {secretName: {{ $pki.apiKeys | quote }}, optional: true, defaultMode: 0440}
  {{- end }}
  {{- if $values.gpus }}
  - name: shm
    emptyDir: {medium: Memory}
  {{- end }}
  {{- range $service.claims }}
  - name: {{ . }}
    persistentVolumeClaim: {claimName: {{ (get $values .).existingClaim | default (printf "%s-%s" $name .) | quote }}}
  {{- end }}
  {{- range $volume, $source := pick $values "data" "models" "extra" }}
  {{- if $source }}
  - {{ include "reticent.readOnlyVolume" (list $volume $source) }}
  {{- end }}
  {{- end }}
  {{- range ($service.sidecar).volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
