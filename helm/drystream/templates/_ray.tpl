{{/* Takes the root, the group's values, the container's resources and the pod's role. */}}
{{- define "drystream.rayPod" -}}
{{- $drain := int .root.Values.config.drain_timeout -}}
metadata:
  labels:
    {{- include "drystream.rayPodLabels" .root | nindent 4 }}
    drystream/role: {{ .role }}
  annotations:
    {{- if (include "drystream.config" .root | fromJson).models }}
    # Each model is replaced in place, since a new cluster would restart all the others.
    drystream/model: several
    {{- else }}
    # With this, another model gets a cluster of its own, and the old one serves until it is ready.
    drystream/model: {{ pick .root.Values.config "model" "revision" "tokenizer" "tokenizer_revision" | toJson | quote }}
    {{- end }}
spec:
  {{- include "drystream.pod" .root | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $drain 30 }}
  nodeSelector: {{ .group.nodeSelector | default dict | toJson }}
  tolerations: {{ .group.tolerations | default list | toJson }}
  {{- with .group.affinity }}
  affinity: {{ toJson . }}
  {{- end }}
  {{- with .group.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  containers:
    - name: ray
      {{- include "drystream.container" .root | nindent 6 }}
      resources: {{ toJson .resources }}
      env:
        - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: {{ add $drain 15 | quote }}}
        - {name: RAY_SERVE_USE_GRPC_BY_DEFAULT, value: "1"}
        - {name: RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD, value: "0"}
        - {name: RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP, value: "0"}
        - {name: RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH, value: "268435456"}
        - {name: RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS, value: "1"}
        - {name: RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH, value: "drystream.gateway.proxy:middlewares"}
        - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
        {{- include "drystream.env" .root | nindent 8 }}
      ports:
        - {name: serve, containerPort: 8000}
        - {name: metrics, containerPort: 8080}
        {{- if eq .role "head" }}
        - {name: gcs-server, containerPort: 6379}
        - {name: dashboard, containerPort: 8265}
        {{- end }}
      volumeMounts:
        - {name: cache, mountPath: /cache}
  volumes:
    - {{ include "drystream.cacheVolume" .root }}
{{- end }}

{{- define "drystream.rayServiceSpec" -}}
{{- $config := include "drystream.config" . | fromJson -}}
rayClusterDeletionDelaySeconds: {{ add (int $config.drain_timeout) 60 }}
serveConfigV2: {{ include "drystream.serveConfig" . | toJson }}
rayClusterConfig:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    {{- with .Values.secrets.rayToken.name }}
    secretName: {{ quote . }}
    {{- end }}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    securityContext: {{ toJson .Values.securityContext }}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template: {{- include "drystream.rayPod" (dict "root" . "group" .Values.head "resources" .Values.head.resources "role" "head") | nindent 6 }}
  workerGroupSpecs:
    {{- with .Values.cpuWorkers }}
    - groupName: cpu
      replicas: {{ int .minReplicas }}
      minReplicas: {{ int .minReplicas }}
      maxReplicas: {{ int .maxReplicas }}
      rayStartParams: {num-gpus: "0"}
      template: {{- include "drystream.rayPod" (dict "root" $ "group" . "resources" .resources "role" "cpu") | nindent 8 }}
    {{- end }}
    {{- if eq (include "drystream.device" .) "gpu" }}
    {{- range include "drystream.gpuGroups" . | fromJsonArray }}
    {{- $group := .values }}
    {{- $gpus := dict "nvidia.com/gpu" (int .gpus) }}
    {{- $resources := mergeOverwrite (dict "requests" (dict "cpu" 4) "limits" $gpus) (deepCopy ($group.resources | default dict)) }}
    - groupName: {{ quote .name }}
      replicas: {{ .minReplicas | default 0 | int }}
      minReplicas: {{ .minReplicas | default 0 | int }}
      maxReplicas: {{ dig "maxReplicas" 16 $group | int }}
      # The gateway and the resolver avoid this label, so that they keep no GPU node alive.
      labels: {drystream/gpu: "true"}
      rayStartParams: {}
      template: {{- include "drystream.rayPod" (dict "root" $ "group" $group "resources" $resources "role" "gpu") | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
