{{/* vLLM, as a second container in the silo's pod. Its flags and variables are those of vLLM 0.31.0. */}}

{{- define "reticent.vllm.check" -}}
{{- $silo := .Values.silo }}
{{- $serving := $silo.config.serving }}
{{- if not (or $silo.https (kindIs "map" $serving)) }}
{{- fail "silo.vllm needs a silo that serves: set silo.https or silo.config.serving" }}
{{- else if hasKey ($serving | default dict) "server" }}
{{- fail "silo.vllm sets silo.config.serving.server itself: remove one of them" }}
{{- else if not $silo.vllm.model }}
{{- fail "silo.vllm.model is empty: name the base model of the adapters that it serves" }}
{{- else if not $silo.models }}
{{- fail "silo.vllm needs silo.models, a volume that holds its base model: it never contacts the hub" }}
{{- else if not .Values.networkPolicy.enabled }}
{{- fail "silo.vllm needs networkPolicy.enabled: its libraries may open ports that have no authentication" }}
{{- else if gt (int $silo.machines) 1 }}
{{- fail "silo.vllm cannot go with silo.machines: it would share the address that may join a round's training" }}
{{- end }}
{{- with ($silo.models.persistentVolumeClaim).claimName }}
{{- if has . (list ($silo.data.persistentVolumeClaim).claimName $silo.state.existingClaim) }}
{{- fail "silo.vllm mounts silo.models, so that must not be the claim of silo.data or silo.state" }}
{{- end }}
{{- end }}
{{- end }}

{{/* The silo's `serving.server`. It has no API key, since vLLM's /invocations generates without one. */}}
{{- define "reticent.vllm.server" -}}
{kind: vllm, url: "http://127.0.0.1:8000/v1", adapters: /adapters}
{{- end }}

{{/* The kubelet's HTTP probe dials the pod's address, where vLLM does not listen. */}}
{{- define "reticent.vllm.probe" -}}
exec:
  command: [python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health', timeout=20)"]
timeoutSeconds: 25
{{- end }}

{{- define "reticent.vllm.sidecar" -}}
{{- $vllm := .Values.silo.vllm -}}
container:
  name: vllm
  image: {{ $vllm.image | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- include "reticent.everyContainer" . | nindent 2 }}
  resources: {{ merge (dict "limits" (dict "nvidia.com/gpu" $vllm.gpus)) (deepCopy $vllm.resources) | toJson }}
  workingDir: /tmp
  command: [vllm, serve]
  args:
    - {{ $vllm.model | quote }}
    {{- with $vllm.revision }}
    - {{ printf "--revision=%s" . | quote }}
    {{- end }}
    - --host=127.0.0.1
    - --port=8000
    - --load-format=safetensors
    - --dtype={{ $vllm.dtype }}
    {{- with $vllm.maxLength }}
    - --max-model-len={{ int . }}
    {{- end }}
    - --tensor-parallel-size={{ int $vllm.gpus }}
    - --enable-lora
    - --max-lora-rank={{ int $vllm.maxRank }}
    - --max-loras={{ int $vllm.maxAdapters }}
    # A hit in a shared cache would tell one reader, by its speed, what another had asked.
    - --no-enable-prefix-caching
    # Otherwise the model's own sampling settings would fill in whatever a request leaves out.
    - --generation-config=vllm
    # The silo compares these with the audited weights'.
    - --logprobs-mode=raw_logprobs
    - --max-logprobs=20
    - --no-enable-log-requests
    - --disable-uvicorn-access-log
    # The schema allows only flags that tune speed and memory. A list of forbidden ones would miss abbreviations.
    {{- range $vllm.args }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: VLLM_ALLOW_RUNTIME_LORA_UPDATING, value: "1"}
    # Its processes talk to each other without authentication.
    - {name: VLLM_HOST_IP, value: 127.0.0.1}
    - {name: GLOO_SOCKET_IFNAME, value: lo}
    - {name: NCCL_SOCKET_IFNAME, value: lo}
    - {name: VLLM_NO_USAGE_STATS, value: "1"}
    - {name: DO_NOT_TRACK, value: "1"}
    - {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
    - {name: HF_HUB_OFFLINE, value: "1"}
    - {name: HF_HUB_CACHE, value: /models}
    # It runs as the silo's user, to read the adapters. Its image has no name or home for that user, and torch needs both.
    - {name: USER, value: vllm}
    - {name: HOME, value: /tmp}
    - name: OMP_NUM_THREADS
      valueFrom: {resourceFieldRef: {resource: limits.cpu}}
  startupProbe:
    {{- include "reticent.vllm.probe" . | nindent 4 }}
    periodSeconds: 10
    failureThreshold: 360
  livenessProbe:
    {{- include "reticent.vllm.probe" . | nindent 4 }}
    periodSeconds: 30
    failureThreshold: 4
  volumeMounts:
    - {name: adapters, mountPath: /adapters, readOnly: true}
    - {name: models, mountPath: /models, readOnly: true}
    - {name: vllm-tmp, mountPath: /tmp}
    - {name: vllm-shm, mountPath: /dev/shm}
mounts:
  - {name: adapters, mountPath: /adapters}
volumes:
  - {name: adapters, emptyDir: {}}
  - {name: vllm-tmp, emptyDir: {}}
  - {name: vllm-shm, emptyDir: {medium: Memory}}
{{- end }}
