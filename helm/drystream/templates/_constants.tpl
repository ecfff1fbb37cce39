{{/* What the chart shares with drystream's Python source, as JSON. */}}
{{/* Begin: written by scripts/generate. */}}
{{- define "drystream.constants" -}}
{
  "nodeEnvironment": [
    {
      "name": "RAY_SERVE_USE_GRPC_BY_DEFAULT",
      "value": "1"
    },
    {
      "name": "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD",
      "value": "0"
    },
    {
      "name": "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP",
      "value": "0"
    },
    {
      "name": "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS",
      "value": "1000"
    },
    {
      "name": "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH",
      "value": "268435456"
    },
    {
      "name": "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH",
      "value": "drystream.gateway.proxy:middlewares"
    },
    {
      "name": "RAY_SERVE_ENABLE_HA_PROXY",
      "value": "0"
    },
    {
      "name": "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS",
      "value": "1"
    },
    {
      "name": "RAY_SERVE_PROXY_GC_THRESHOLD",
      "value": "20000"
    },
    {
      "name": "RAY_USAGE_STATS_ENABLED",
      "value": "0"
    }
  ],
  "application": "drystream",
  "builders": {
    "oneModel": "drystream.app:build",
    "gateway": "drystream.app:build_gateway",
    "model": "drystream.app:build_model"
  },
  "nodeLabels": {
    "gpu": "drystream/gpu",
    "gpuCount": "drystream/gpus",
    "gpuType": "ray.io/accelerator-type"
  },
  "gpuDefaults": {
    "cold_start_timeout": 600
  },
  "unsafeInFileNames": "[^A-Za-z0-9._-]",
  "settingPairs": [
    [
      "dry_sequence_breaker_text",
      "dry_sequence_breakers"
    ],
    [
      "chat_template_file",
      "chat_template_text"
    ]
  ],
  "settingsWithEntries": [
    "models",
    "adapters",
    "api_keys"
  ],
  "loraDefaults": {
    "enable_lora": true,
    "max_lora_rank": 64,
    "max_loras": 4
  },
  "defaultCpus": {
    "model": 1,
    "gateway": 0.5,
    "resolver": 0.5
  },
  "deploymentLimits": [
    "max_ongoing_requests",
    "max_queued_requests"
  ],
  "fixedAutoscaling": {
    "look_back_period_s": 15,
    "policy": {
      "policy_function": "drystream.ray_serve.autoscaling:policy"
    }
  }
}
{{- end }}
{{/* End: written by scripts/generate. */}}
