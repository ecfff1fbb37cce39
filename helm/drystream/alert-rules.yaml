# $RELEASE becomes the selector of the release's pods, $NAMESPACE its namespace and $NAME the RayService's name.
# The kube_ series come from kube-state-metrics.
- alert: DrystreamCheckFailed
  expr: max by (job_name) (kube_job_failed{namespace="$NAMESPACE",job_name="$NAME-check",condition="true"}) == 1
  labels: {severity: warning}
  annotations:
    summary: The last install or upgrade failed its check, and was not applied.
    description: Read kubectl logs job/{{ $labels.job_name }}. If it has no pod, it ran out of time; read the events.

- alert: DrystreamDown
  expr: absent(ray_serve_deployment_replica_healthy{$RELEASE,deployment="gateway"} == 1)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No healthy gateway is being scraped.
    description: Read kubectl describe rayservice $NAME, and look at the head pod and the PodMonitor's targets.

# Serve numbers its states: 1 is DEPLOY_FAILED, 2 UNHEALTHY, 3 NOT_STARTED and 5 DEPLOYING.
- alert: DrystreamFailing
  expr: count by (application) (ray_serve_application_status{$RELEASE} > 0 <= 2)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: The application {{ $labels.application }} cannot start or has lost its replicas.
    description: kubectl describe rayservice $NAME has the engine's own error, such as a ctx_size that does not fit.

- alert: DrystreamNotReady
  expr: count by (application) (ray_serve_application_status{$RELEASE} == 3 or ray_serve_application_status{$RELEASE} == 5)
  for: 45m
  labels: {severity: warning}
  annotations:
    summary: The application {{ $labels.application }} has been starting for 45 minutes.
    description: kubectl describe rayservice $NAME says what each deployment waits for.

- alert: DrystreamPodsPending
  expr: >-
    count(
      kube_pod_status_phase{namespace="$NAMESPACE",phase="Pending"} == 1
      and on (pod) kube_pod_owner{namespace="$NAMESPACE",owner_kind="RayCluster",owner_name=~"$NAME-[a-z0-9]{5}"}
    )
  for: 20m
  labels: {severity: warning}
  annotations:
    summary: Ray pods have been pending for 20 minutes.
    description: Look at their nodeSelector, tolerations and resources, and whether a node has gpusPerPod free GPUs.

- alert: DrystreamSettingsRefused
  expr: max by (application) (ray_drystream_config_rejected{$RELEASE}) == 1
  for: 1m
  labels: {severity: warning}
  annotations:
    summary: The application {{ $labels.application }} refused its newest settings, and runs on the ones before.
    description: config_error in /props has the cause.

- alert: DrystreamOverloaded
  expr: sum by (model, key) (rate(ray_drystream_refusals_total{$RELEASE,status="429"}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Requests keep getting 429.
    description: The model is at max_replicas with a full queue, or the key is at one of its limits.

- alert: DrystreamUnavailable
  expr: sum by (model) (rate(ray_drystream_refusals_total{$RELEASE,status=~"5.."}[5m])) > 0
  for: 15m
  labels: {severity: critical}
  annotations:
    summary: Requests keep getting 5xx.
    description: No replica came within cold_start_timeout. /health has the state of each model.

# A counter is born with its first count, which increase() cannot see.
- alert: DrystreamStreamsFail
  expr: >-
    count by (model) (
      increase(ray_drystream_finishes_total{$RELEASE,reason="error"}[10m]) > 0
      or ray_drystream_finishes_total{$RELEASE,reason="error"}
      unless last_over_time(ray_drystream_finishes_total{$RELEASE,reason="error"}[1h] offset 10m)
    )
  labels: {severity: warning}
  annotations:
    summary: A reply of {{ $labels.model }} ended in an error.
    description: It lost its replica and found no other, or lost too many. The gateway's log has each move.
