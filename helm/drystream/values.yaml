# GPUs for each model replica. 0 runs the model on the CPU workers.
# An entry of config.models can have another count, through its own tensor_parallel_size.
gpus: 0
# With config.models, there are groups of pods up to this size even while no model needs them.
maxGpusPerPod: 0

# The keys of a drystream config file, bar host, port, metrics_port and api_key.
# To replace the model's chat template: --set-file config.chat_template_text=FILE
config:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  # Seconds that streams get to finish. The pods' and the cluster's grace periods follow from it.
  drain_timeout: 300
  scaling:
    model:
      min_replicas: 1
      max_replicas: 2
      target_ongoing_requests: 32
      max_ongoing_requests: 256
      max_queued_requests: 256
      upscale_delay_s: 10
      downscale_delay_s: 300
    gateway:
      min_replicas: 1
      max_replicas: 4
      target_ongoing_requests: 128
      max_ongoing_requests: 1024
      max_queued_requests: 256
      upscale_delay_s: 10
      downscale_delay_s: 300
    resolver:
      min_replicas: 1
      max_replicas: 2
      target_ongoing_requests: 4
      max_ongoing_requests: 32
      max_queued_requests: 1024
      upscale_delay_s: 10
      downscale_delay_s: 300

# Build it from cluster/Dockerfile. With no tag, it is VERSION-cpu or VERSION-gpu.
image:
  repository: drystream
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Secrets that exist already. One with no name is not used.
secrets:
  hubToken: {name: "", key: token}
  # With no key here or in config, the chart generates one, in the Secret NAME-api-key. `generate: false` leaves the API open.
  apiKey: {name: "", key: api-key, generate: true}
  # Holds Ray's token under auth_token. With no name, KubeRay makes one for each cluster.
  rayToken: {name: ""}
  redisPassword: {name: "", key: password}

# A Redis or Valkey of yours, as HOST:PORT or rediss://HOST:PORT. With it, the workers serve on while the head is replaced.
redis:
  address: ""
  username: ""

handover:
  # How long a worker that is evicted, or a cluster that is being replaced, serves on while its replacement starts.
  seconds: 600
  # A new cluster takes over only once each model has loaded, with as many replicas as the old cluster has.
  warmUp: true

# Any new value moves the service to a new cluster, as to leave a cordoned node or to read a changed Secret.
restart: ""

# IPv6, if that is the family of the pods' first address.
ipFamily: IPv4

# Any volume source, mounted at /cache for weights and compiled kernels. Empty is an emptyDir.
cacheVolume: {}

# These apply to all pods. The head, cpuWorkers and each group of gpuWorkers take the same keys, and the pods of the
# check and of `helm test` follow the head. A group's maps merge with these, and its lists are added to these.
serviceAccount:
  # In a group, the default is to create an account only if none is named.
  create: true
  name: ""
  annotations: {}
  # Whether workers get the account's token. The head always does, and KubeRay lets its account change the cluster.
  automount: false
podLabels: {}
podAnnotations: {}
priorityClassName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One with no labelSelector counts the release's pods of the same role: head, cpu or gpu.
topologySpreadConstraints: []
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

head:
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {memory: 4Gi}

# The gateway and the resolver run here, and so does the model if gpus is 0.
# A pod then also requests 10Gi of ephemeral-storage for the weights, unless they have a cacheVolume.
cpuWorkers:
  minReplicas: 1
  maxReplicas: 8
  resources:
    requests: {cpu: 2, memory: 8Gi}
    limits: {cpu: 2, memory: 8Gi}

# What a GPU pod requests for each of its GPUs. The storage is for the weights, and is left out if they have a cacheVolume.
resourcesPerGpu: {cpu: 4, memory: 32Gi, ephemeral-storage: 30Gi}

# One worker group for each key, if gpus is above 0. Set one to null to drop it. Every group has the defaults below,
# and tolerates the taint nvidia.com/gpu. It also takes:
#   gpuType: the name by which a model's gpu_type asks for this group, such as H100.
#   resourcesPerGpu: its own, in place of those above.
#   resources: those of a whole pod, which win over resourcesPerGpu.
# Any group of workers takes these two:
#   priority: of groups that fit equally well, Ray adds a pod to the one with the highest. The default is 0.
#   idleTimeoutSeconds: how long a pod stays after its last replica has gone. The default is 60.
gpuWorkers:
  gpu:
    # 0 is one replica's tensor-parallel size. With config.models, it is one group for each size of pod.
    gpusPerPod: 0
    minReplicas: 0
    maxReplicas: 16

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# Runs `drystream check` before an install or an upgrade.
check:
  enabled: true
  # This includes pulling the image.
  timeoutSeconds: 600

# Without redis.address, the head may not be evicted.
disruptionBudget:
  enabled: true
  # The CPU workers, and the GPU workers, that evictions leave. Null is 1 for GPU workers that are never fewer than two.
  minAvailable: null

# Only the release's own pods, and KubeRay's operator, reach Ray's ports.
networkPolicy:
  enabled: true
  # Who may call the API. Empty is anyone.
  clients: []
  operator:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/component: kuberay-operator}
  # Who may reach Ray's metrics port, which asks for Ray's token. Empty is no one, or with podMonitor anyone.
  scrapers: []

# A second Service, NAME-cpu-svc, which leaves out the head too. Unlike KubeRay's, it reaches a new cluster before that takes over.
cpuService:
  enabled: false

ingress:
  enabled: false
  className: ""
  host: ""
  annotations: {}
  tlsSecretName: ""

httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []

# Needs secrets.rayToken, since Ray guards its metrics with that token.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# A PrometheusRule, which relies on the PodMonitor's labels.
alerts:
  enabled: false
  labels: {}

# Merged over the RayService's spec. Maps merge, and lists replace.
rayService: {}
