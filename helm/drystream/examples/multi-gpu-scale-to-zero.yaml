# Gemma 4 31B over four GPUs, which are given back after 15 idle minutes.
# The Secrets and the claim have to exist before the install.
gpus: 4
config:
  model: google/gemma-4-31B-it
  ctx_size: 65536
  dry_multiplier: 0.8
  dry_scope: reply
  dry_allowed_length: 3
  on_loop: recover
  cold_start_timeout: 30
  cpus: {model: 4, gateway: 1}
  scaling:
    model: {min_replicas: 0, max_replicas: 3, downscale_delay_s: 900}
    gateway: {min_replicas: 2}
    resolver: {min_replicas: 2}

secrets:
  hubToken: {name: hugging-face}
  apiKey: {name: drystream-api-key}

# ReadWriteMany, so that a cold start downloads nothing.
cacheVolume:
  persistentVolumeClaim: {claimName: model-cache}

cpuWorkers:
  minReplicas: 2

gpuWorkers:
  gpu:
    nodeSelector: {nvidia.com/gpu.product: NVIDIA-L40S}

dashboard:
  enabled: true
