# Two models and an adapter behind one address. The larger model has two GPUs, and only while it is in use.
# The Secret and the claim have to exist before the install.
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
      on_loop: recover
      scaling:
        model: {min_replicas: 0}
      adapters:
        coder-sql: {path: /cache/adapters/sql, temperature: 0}
  # No key has these digests. Replace them with your own.
  api_keys:
    editors:
      sha256: 9bf22b51588ac91e5f78df189250287fdfaaaecf5f71b4653a7816160deb8033
      models: [writer]
      max_ongoing_requests: 16
    agents:
      sha256: dbab95e1a0f5686e638367b464ae58df121ef0ac24ef316094bac2adfa0ed3b2

secrets:
  apiKey: {name: drystream-api-key}

cacheVolume:
  persistentVolumeClaim: {claimName: model-cache}
