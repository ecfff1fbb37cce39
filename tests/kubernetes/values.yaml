# A release small enough for two of its clusters to fit on two cores. The latest release's chart takes these too.
image: {repository: localhost/drystream, tag: now}

config:
  model: /cache/a
  drain_timeout: 30
  cold_start_timeout: 280 # from zero, a request waits for a pod as well as an engine
  cpus: {model: 2} # a whole pod, so that each replica has its own
  engine_args:
    logits_processors: ["slow_steps:SlowSteps"]
  scaling:
    model: {max_replicas: 1}

secrets:
  rayToken: {name: ray-token}

env:
  - {name: PYTHONPATH, value: /cache/python}
  - {name: HF_HUB_OFFLINE, value: "1"}
  - {name: VLLM_NO_USAGE_STATS, value: "1"}
  - {name: VLLM_CPU_KVCACHE_SPACE, value: "1"}
  # vLLM would pin every engine to the same core.
  - {name: VLLM_CPU_OMP_THREADS_BIND, value: nobind}
  - {name: OMP_NUM_THREADS, value: "1"}

head:
  resources:
    requests: {cpu: 100m}

cpuWorkers:
  resources:
    requests: {cpu: 100m, memory: 1Gi}

rayService:
  rayClusterDeletionDelaySeconds: 30
  rayClusterConfig:
    autoscalerOptions:
      resources:
        requests: {cpu: 10m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
