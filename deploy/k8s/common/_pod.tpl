{{- define "reticent.pod" -}}
{{- $top := first . }}
{{- $role := last . }}
{{- $name := include "reticent.name" . }}
{{- $service := get (include "reticent.services" $top | fromYaml) $role }}
{{- $values := get $top.Values $role }}
{{- $image := $top.Values.image }}
{{- $pki := $top.Values.pki }}
{{- $variant := $service.slim | default false | ternary "slim" (empty $values.gpus | ternary "cpu" "cuda") }}
{{- $resources := deepCopy $values.resources }}
{{- with $values.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise every start would open the state's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with $values.scheduling }}
{{ toYaml . }}
{{- end }}
containers:
  - name: {{ $role }}
    image: {{ printf "%s:%s-%s" $image.repository ($image.tag | default $top.Chart.AppVersion) $variant | quote }}
    imagePullPolicy: {{ $image.pullPolicy }}
    {{- if $values.paused }}
    command: [bash, -c, "trap exit TERM; sleep infinity & wait"]
    {{- else }}
    args: [serve, {{ $role }}, --config, /config/{{ $role }}.yaml]
    {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    resources: {{ toJson $resources }}
    env:
      # For commands run with `kubectl exec`.
      - {name: RETICENT_PKI, value: /pki}
      - {name: RETICENT_STATE, value: /state/{{ $role }}}
      # torch would start a thread for each of the node's cores.
      - name: OMP_NUM_THREADS
        valueFrom: {resourceFieldRef: {resource: limits.cpu}}
      {{- if $values.models }}
      - {name: HF_HUB_CACHE, value: /models}
      - {name: HF_HUB_OFFLINE, value: "1"}
      {{- else if not $service.slim }}
      - {name: HF_HOME, value: /state/huggingface}
      {{- end }}
      {{- if and (eq $role "silo") (gt (int $values.gpus) 1) }}
      - {name: RETICENT_DEVICES, value: {{ int $values.gpus | quote }}}
      {{- end }}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    ports:
      - {name: grpc, containerPort: {{ include "reticent.port" $role }}}
      - {name: metrics, containerPort: {{ include "reticent.port" "metrics" }}}
      {{- if $values.https }}
      - {name: https, containerPort: {{ include "reticent.port" "https" }}}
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
      {{- if $values.https }}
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
  {{- if $values.https }}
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
  {{- $source = deepCopy $source }}
  {{- /* Otherwise fsGroup would change the group and the mode of every file in it. */}}
  {{- range pick $source "persistentVolumeClaim" "csi" }}
  {{- $_ := set . "readOnly" true }}
  {{- end }}
  - {{ set $source "name" $volume | toJson }}
  {{- end }}
  {{- end }}
{{- end }}
