# Qwen3 8B on one 24 GB GPU for each replica.
gpus: 1
config:
  model: Qwen/Qwen3-8B
  ctx_size: 16384
  dry_multiplier: 0.8
  dry_scope: reply
  dry_allowed_length: 3
  on_loop: recover
  scaling:
    model: {max_replicas: 4}
