# The Grafana dashboard's panels. {} becomes the selector of the release.
- title: Time to first token
  unit: s
  queries:
    median: histogram_quantile(0.5, sum by (le) (rate(ray_drystream_time_to_first_token_seconds_bucket{}[5m])))
    p99: histogram_quantile(0.99, sum by (le) (rate(ray_drystream_time_to_first_token_seconds_bucket{}[5m])))
- title: Tokens
  unit: cps
  queries:
    generated: sum(rate(ray_vllm_generation_tokens_total{}[5m]))
    prompt: sum(rate(ray_vllm_prompt_tokens_total{}[5m]))
- title: Requests in the engines
  unit: short
  queries:
    running: sum(ray_vllm_num_requests_running{})
    waiting: sum(ray_vllm_num_requests_waiting{})
- title: Replicas
  unit: short
  queries:
    "{{deployment}}": sum by (deployment) (ray_serve_deployment_replica_healthy{})
- title: Caches
  unit: percentunit
  queries:
    KV cache in use: max(ray_vllm_kv_cache_usage_perc{})
    prefix hits: sum(rate(ray_vllm_prefix_cache_hits_total{}[5m])) / sum(rate(ray_vllm_prefix_cache_queries_total{}[5m]))
- title: Finish reasons
  unit: reqps
  queries:
    "{{reason}}": sum by (reason) (rate(ray_drystream_finishes_total{}[5m]))
- title: Refusals
  unit: reqps
  queries:
    "{{status}}": sum by (status) (rate(ray_drystream_refusals_total{}[5m]))
- title: Requests by use of DRY
  unit: reqps
  queries:
    "DRY {{dry}}": sum by (dry) (rate(ray_drystream_requests_total{}[5m]))
- title: Markers swallowed
  unit: cps
  queries:
    markers: sum(rate(ray_drystream_markers_swallowed_total{}[5m]))
- title: Settings refused
  unit: bool
  queries:
    refused: max(ray_drystream_config_rejected{})
- title: Warnings in replies
  unit: cps
  queries:
    "{{kind}}": sum by (kind) (rate(ray_drystream_warnings_total{}[5m]))
- title: Moves and rewinds
  unit: cps
  queries:
    moves: sum(rate(ray_drystream_moves_total{}[5m]))
    "{{cause}}": sum by (cause) (rate(ray_drystream_rewinds_total{}[5m]))
