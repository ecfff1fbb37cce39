# configs/qwen3-one-gpu.yaml as a Serve config, with up to four model replicas: serve deploy cluster/serve.yaml
# A change under args restarts everything. A change under deployments restarts nothing.
http_options: {host: 0.0.0.0, port: 8000}

applications:
  - name: drystream
    route_prefix: /
    import_path: drystream.app:build
    args:
      model: Qwen/Qwen3-8B
      device: gpu
      ctx_size: 16384
    deployments:
      - name: gateway
        user_config: &settings
          dry_multiplier: 0.8
          dry_scope: reply
          dry_allowed_length: 3
          on_loop: recover
          # The default for a GPU, which a user_config of your own would otherwise drop.
          cold_start_timeout: 600
      - name: resolver
        user_config: *settings
      - name: model
        autoscaling_config:
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 32
          # Without this, Serve counts only requests, and does not see a full KV cache.
          policy: {policy_function: "drystream.ray_serve.autoscaling:policy"}
