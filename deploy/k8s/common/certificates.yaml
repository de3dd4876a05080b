{{- $manager := .Values.pki.certManager }}
{{- range $role, $_ := include "reticent.services" . | fromYaml }}
{{- $this := list $ $role }}
{{- if include "reticent.certManager" $this }}
{{- $name := include "reticent.name" $this }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  labels: {{- include "reticent.labels" $this | nindent 4 }}
spec:
  secretName: {{ $name }}-certificate
  issuerRef: {{ toJson $manager.issuerRef }}
  duration: {{ $manager.duration }}
  renewBefore: {{ $manager.renewBefore }}
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  additionalOutputFormats: [{type: CombinedPEM}]
  usages: [digital signature, client auth, server auth]
  subject: {organizations: [{{ $.Values.name | quote }}]}
  commonName: {{ $role }}
  uris: [reticent://{{ $.Values.name }}/{{ $role }}]
  dnsNames:
    - {{ $role }}.reticent.internal
    # Clients ask for a name that holds the serial number, which cert-manager chooses only later.
    - "*.{{ $role }}.reticent.internal"
    {{- if eq $role "aggregator" }}
    {{- range $manager.tlsNames }}
    - {{ . | quote }}
    {{- end }}
    {{- end }}
    {{- if or (get $.Values $role).https (get $.Values $role).console }}
    - {{ $name }}.{{ $.Release.Namespace }}.svc
    {{- range $manager.httpsHosts }}
    - {{ . | quote }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
