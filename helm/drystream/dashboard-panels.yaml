# The Grafana dashboard's panels. {} becomes the selector of the release. {model}, or vLLM's {model_name}, also
# selects the models that the viewer chose.
- title: Time to first token
  unit: s
  queries:
    "{{model}} median": histogram_quantile(0.5, sum by (le, model) (rate(ray_drystream_time_to_first_token_seconds_bucket{model}[5m])))
    "{{model}} p99": histogram_quantile(0.99, sum by (le, model) (rate(ray_drystream_time_to_first_token_seconds_bucket{model}[5m])))
- title: Wait for an engine, p99
  unit: s
  queries:
    "{{key}}": histogram_quantile(0.99, sum by (le, key) (rate(ray_drystream_wait_seconds_bucket{model}[5m])))
- title: Tokens
  unit: cps
  queries:
    "{{model_name}} generated": sum by (model_name) (rate(ray_vllm_generation_tokens_total{model_name}[5m]))
    "{{model_name}} prompt": sum by (model_name) (rate(ray_vllm_prompt_tokens_total{model_name}[5m]))
- title: Requests in the engines
  unit: short
  queries:
    "{{model_name}} running": sum by (model_name) (ray_vllm_num_requests_running{model_name})
    "{{model_name}} waiting": sum by (model_name) (ray_vllm_num_requests_waiting{model_name})
- title: Replicas
  unit: short
  queries:
    "{{application}} {{deployment}}": sum by (application, deployment) (ray_serve_deployment_replica_healthy{})
- title: Caches
  unit: percentunit
  queries:
    "{{model_name}} KV cache in use": max by (model_name) (ray_vllm_kv_cache_usage_perc{model_name})
    "{{model_name}} prefix hits": sum by (model_name) (rate(ray_vllm_prefix_cache_hits_total{model_name}[5m])) / sum by (model_name) (rate(ray_vllm_prefix_cache_queries_total{model_name}[5m]))
- title: Finish reasons
  unit: reqps
  queries:
    "{{model}} {{reason}}": sum by (model, reason) (rate(ray_drystream_finishes_total{model}[5m]))
- title: Refusals
  unit: reqps
  queries:
    "{{model}} {{status}}": sum by (model, status) (rate(ray_drystream_refusals_total{model}[5m]))
- title: Requests by use of DRY
  unit: reqps
  queries:
    "{{model}} DRY {{dry}}": sum by (model, dry) (rate(ray_drystream_requests_total{model}[5m]))
- title: Markers swallowed
  unit: cps
  queries:
    "{{model}}": sum by (model) (rate(ray_drystream_markers_swallowed_total{model}[5m]))
- title: Settings refused
  unit: bool
  queries:
    "{{application}}": max by (application) (ray_drystream_config_rejected{})
- title: Warnings in replies
  unit: cps
  queries:
    "{{model}} {{kind}}": sum by (model, kind) (rate(ray_drystream_warnings_total{model}[5m]))
- title: Moves and rewinds
  unit: cps
  queries:
    "{{model}} moves": sum by (model) (rate(ray_drystream_moves_total{model}[5m]))
    "{{model}} redraws": sum by (model) (rate(ray_drystream_redraws_total{model}[5m]))
    "{{model}} {{cause}}": sum by (model, cause) (rate(ray_drystream_rewinds_total{model}[5m]))
- title: Loops
  unit: cps
  queries:
    "{{model}} {{place}} {{action}}": sum by (model, place, action) (rate(ray_drystream_loops_total{model}[5m]))
- title: Tokens by key
  unit: cps
  queries:
    "{{key}} {{kind}}": sum by (key, kind) (rate(ray_drystream_tokens_total{model}[5m]))
- title: Requests by key
  unit: reqps
  queries:
    "{{key}}": sum by (key) (rate(ray_drystream_requests_total{model}[5m]))
