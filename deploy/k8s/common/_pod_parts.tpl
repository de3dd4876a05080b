{{/* What a service's pod has in common with those of a silo's workers. Each takes (list $ ROLE). */}}

{{- define "reticent.podBasics" -}}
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
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with (get (first .).Values (last .)).scheduling }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "reticent.containerBasics" -}}
{{- $top := first . }}
{{- $service := get (include "reticent.services" $top | fromYaml) (last .) }}
{{- $values := get $top.Values (last .) }}
{{- $image := $top.Values.image }}
{{- $variant := $service.slim | default false | ternary "slim" (empty $values.gpus | ternary "cpu" "cuda") }}
{{- $resources := merge (deepCopy $values.resources) (dict "limits" ($service.limits | default dict)) }}
{{- with $values.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end -}}
image: {{ printf "%s:%s-%s" $image.repository ($image.tag | default $top.Chart.AppVersion) $variant | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{ include "reticent.everyContainer" . }}
resources: {{ toJson $resources }}
{{- end }}

{{- define "reticent.everyContainer" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "reticent.computeEnv" -}}
{{- $service := get (include "reticent.services" (first .) | fromYaml) (last .) -}}
# Libraries would start a thread for each of the node's cores.
- name: OMP_NUM_THREADS
  valueFrom: {resourceFieldRef: {resource: limits.cpu}}
{{- if (get (first .).Values (last .)).models }}
- {name: HF_HUB_CACHE, value: /models}
- {name: HF_HUB_OFFLINE, value: "1"}
{{- else if not $service.slim }}
- {name: HF_HOME, value: /state/huggingface}
{{- end }}
{{- range $name, $value := $service.env }}
- {name: {{ $name }}, value: {{ $value | quote }}}
{{- end }}
{{- end }}

{{/* Takes (list NAME SOURCE). Otherwise fsGroup would change the group and the mode of every file in it. */}}
{{- define "reticent.readOnlyVolume" -}}
{{- $source := deepCopy (last .) }}
{{- range pick $source "persistentVolumeClaim" "csi" }}
{{- $_ := set . "readOnly" true }}
{{- end }}
{{- set $source "name" (first .) | toJson }}
{{- end }}
