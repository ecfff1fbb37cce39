# Spot GPUs while there are any, and on-demand GPUs otherwise. The labels and the taint are GKE's.
gpus: 1
config:
  model: Qwen/Qwen3-8B
  ctx_size: 16384
  # More than half a CPU worker, so that the two gateways cannot share one.
  cpus: {gateway: 1.5}
  scaling:
    model: {min_replicas: 2, max_replicas: 8}
    gateway: {min_replicas: 2}
    resolver: {min_replicas: 2}

cpuWorkers:
  minReplicas: 2

# Priority only decides between groups that fit equally well, so both keep the same resources.
gpuWorkers:
  gpu:
    idleTimeoutSeconds: 30
    nodeSelector: {cloud.google.com/gke-provisioning: standard}
  spot:
    priority: 1
    idleTimeoutSeconds: 600
    nodeSelector: {cloud.google.com/gke-spot: "true"}
    tolerations:
      - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}

rayService:
  rayClusterConfig:
    autoscalerOptions:
      env:
        # Ray tries the next group once a pod has not started in this time. Its default is an hour.
        - {name: RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S, value: "600"}
