# Required: the name given to `reticent init`.
name: ""

image:
  # Required. A pod runs REPOSITORY:TAG-slim, -cpu or -cuda, as `make images` builds them.
  repository: ""
  tag: ""                     # the chart's appVersion by default
  pullPolicy: IfNotPresent
  pullSecrets: []

pki:
  secret: reticent-pki        # a Secret with ROLE.pem for each service, and never root.key
  trusted: reticent-trusted   # a ConfigMap of pki/trusted/
  apiKeys: reticent-api-keys  # a Secret of pki/keys/, which need not exist
  certManager:
    issuerRef: {}             # such as {name: reticent-root}; once set, only the auditor uses `secret`
    duration: 720h
    renewBefore: 480h
    httpsHosts: []            # more names for the HTTPS endpoints

host:
  name: host
  address: ""                 # required: the aggregator, as HOST:PORT
  proxy: ""                   # http://HOST:PORT of a CONNECT proxy; `networkPolicy.host` then lists the proxy
  tlsName: ""                 # the name that TLS shows, for an ingress or a firewall that routes by it
  expertPort: 0               # the expert service's port, if the silo may publish experts to it

# The site policy, as in site.yaml. Records lie under /data. An empty policy declines every job.
site: {}

silo:
  config: {}                  # more keys of silo.yaml, such as `serving`
  https: false                # serves released models at an OpenAI-compatible endpoint, on port 8443
  console: false              # serves the officer's console, on port 8444; see `networkPolicy.officers`
  gpus: 0                     # on each machine
  machines: 1                 # more shards the base model across so many pods, which all need `models`
  data: {}                    # a volume, read-only at /data, such as {persistentVolumeClaim: {claimName: records}}
  models: {}                  # a volume, read-only at /models; unset, models are downloaded, which needs `egress`
  extra: {}                   # a volume, read-only at /extra, for files that `config` names
  egress: []                  # more NetworkPolicy rules, such as to the hub or an OIDC provider
  state: {size: 20Gi, storageClass: "", existingClaim: ""}
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {}                # by default 16Gi and 8Gi more for each GPU; 4 CPUs, or 2 for each GPU
  scheduling: {}              # nodeSelector, tolerations, affinity, runtimeClassName, priorityClassName
  env: []
  paused: false               # true: the pod holds its volumes and runs no service, for a restore
  vllm:                       # generates for the silo, in its pod; needs `models`, and `https` or `config.serving`
    enabled: false
    image: docker.io/vllm/vllm-openai:v0.31.0
    model: ""                 # required: the adapters' base model, as jobs name it
    revision: ""              # the hub's commit that they were trained on; unset, the volume's `main`
    dtype: float16            # bfloat16 may round too much for the silo's check, but Gemma needs it
    maxLength: 0              # tokens of a prompt and its answer; 0 is the model's own context
    maxRank: 16               # of an adapter: 1, 8, 16, 32, 64, 128, 256, 320 or 512
    maxAdapters: 4            # in one batch
    gpus: 1                   # its own, on top of `silo.gpus`
    resources:
      requests: {cpu: 2, memory: 8Gi}
      limits: {cpu: 8, memory: 32Gi}
    args: []                  # such as --gpu-memory-utilization=0.8; the schema lists those that are allowed

auditor:
  config: {}
  state: {size: 1Gi, storageClass: "", existingClaim: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: 2, memory: 2Gi}
  scheduling: {}
  env: []
  paused: false

retriever:
  enabled: false
  config: {}                  # more keys of retriever.yaml, such as `encoder` and `reader`
  https: false
  gpus: 0
  models: {}
  extra: {}
  egress: []
  state: {size: 5Gi, storageClass: "", existingClaim: ""}    # the erasure and access logs
  index: {size: 20Gi, storageClass: "", existingClaim: ""}
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {cpu: 4, memory: 8Gi}
  scheduling: {}
  env: []
  paused: false

# Each list holds NetworkPolicy peers, such as {ipBlock: {cidr: 203.0.113.0/24}}. An empty list allows nobody.
networkPolicy:
  enabled: true
  host: []                    # required: where `host.address` leads
  clients: []                 # the institution's own readers and curators
  officers: []                # who may reach the console
  prometheus: []              # who may read the metrics
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}

monitoring:
  serviceMonitor: false       # for the Prometheus Operator
  rules: false                # the alerts, as a PrometheusRule; one release for each Prometheus is enough
  dashboard: false            # a ConfigMap that Grafana's sidecar finds
  labels: {}                  # for those three

podLabels: {}
podAnnotations: {}
