# Two models and an adapter behind one address. The larger model has two GPUs, and only while it is in use.
gpus: 1
maxGpusPerPod: 4
config:
  dry_multiplier: 0.8
  dry_scope: reply
  ctx_size: 16384
  default_model: writer
  models:
    writer:
      model: Qwen/Qwen3-8B
      dry_scope: all
      dry_sequence_breakers: ["\n"]
    coder:
      model: Qwen/Qwen3-32B
      tensor_parallel_size: 2
      scaling:
        model: {min_replicas: 0}
      adapters:
        coder-sql: {path: /cache/adapters/sql, temperature: 0}
  # The digests are those of "change me" and "change me too".
  api_keys:
    editors:
      sha256: 64ba009cceac4ab8b3c877ae1b6b010e8fc5a15ab567238e3a6107cd4dfe147d
      models: [writer]
      max_ongoing_requests: 16
    agents:
      sha256: 8fba9c7924ad465b8a631dca456422189ddaf52a87c93261f500f0f62e281db3

cacheVolume:
  persistentVolumeClaim: {claimName: model-cache}
