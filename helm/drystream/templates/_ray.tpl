{{/* Takes the root and a group. */}}
{{- define "drystream.rayPod" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- $values := .root.Values -}}
{{- $isHead := eq .group.role "head" -}}
{{- $drain := int $values.config.drain_timeout -}}
{{/* Serve stops a replica once its replacement runs, or else drain_timeout before the node's own time is up. */}}
{{- $nodeDrain := add (int $values.handover.seconds) $drain 15 -}}
metadata:
  labels:
    {{- include "drystream.rayPodLabels" .root | nindent 4 }}
    drystream/role: {{ .group.role }}
  # KubeRay starts a new cluster when one of these changes, and the old one serves until that is ready.
  annotations:
    {{- if (include "drystream.config" .root | fromJson).models }}
    # Each model is replaced in place, since a new cluster would restart all the others.
    drystream/model: several
    {{- else }}
    drystream/model: {{ pick $values.config "model" "revision" "tokenizer" "tokenizer_revision" | toJson | quote }}
    {{- end }}
    # It overlooks a change to the tolerations themselves.
    drystream/tolerations: {{ .group.tolerations | default list | toJson | quote }}
    drystream/restart: {{ $values.restart | default "" | toJson | quote }}
spec:
  {{- include "drystream.pod" .root | nindent 2 }}
  # KubeRay adds the autoscaler and a wait for the head. As process 1, each would ignore SIGTERM for this whole period.
  shareProcessNamespace: true
  terminationGracePeriodSeconds: {{ ternary (add $drain 30) (add $nodeDrain 15) $isHead }}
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
      resources: {{ toJson .group.resources }}
      {{- if $isHead }}
      lifecycle:
        preStop:
          exec: {command: [python, -m, drystream.kubernetes.head_exit]}
      {{- end }}
      env:
        - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: {{ ternary 0 $nodeDrain $isHead | quote }}}
        {{- toYaml $constants.nodeEnvironment | nindent 8 }}
        {{- include "drystream.env" .root | nindent 8 }}
      ports:
        - {name: serve, containerPort: 8000}
        - {name: metrics, containerPort: 8080}
        {{- if $isHead }}
        - {name: gcs-server, containerPort: 6379}
        - {name: dashboard, containerPort: 8265}
        {{- end }}
      volumeMounts:
        - {name: cache, mountPath: /cache}
  volumes:
    - {{ include "drystream.cacheVolume" .root }}
{{- end }}

{{/* Takes the root and a group of workers. */}}
{{- define "drystream.workerGroup" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
groupName: {{ quote .group.name }}
replicas: {{ int .group.minReplicas }}
minReplicas: {{ int .group.minReplicas }}
maxReplicas: {{ int .group.maxReplicas }}
{{- range $key, $value := pick .group "priority" "idleTimeoutSeconds" }}
{{ $key }}: {{ int $value }}
{{- end }}
{{- if eq .group.role "gpu" }}
# The gateway and the resolver avoid this label, so that they keep no GPU node alive.
labels: {{ dict $constants.gpuNodeLabel "true" | toJson }}
rayStartParams: {}
{{- else }}
rayStartParams: {num-gpus: "0"}
{{- end }}
template: {{- include "drystream.rayPod" . | nindent 2 }}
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
  {{- with (.Values.redis).address }}
  gcsFaultToleranceOptions:
    redisAddress: {{ quote . }}
    {{- with $.Values.redis.username }}
    redisUsername: {value: {{ quote . }}}
    {{- end }}
    {{- with ($.Values.secrets.redisPassword).name }}
    redisPassword:
      valueFrom:
        secretKeyRef: {name: {{ quote . }}, key: {{ $.Values.secrets.redisPassword.key | quote }}}
    {{- end }}
  {{- end }}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    securityContext: {{ toJson .Values.securityContext }}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template: {{- include "drystream.rayPod" (dict "root" . "group" (set (deepCopy .Values.head) "role" "head")) | nindent 6 }}
  workerGroupSpecs:
    {{- range prepend (include "drystream.gpuGroups" . | fromJsonArray) (include "drystream.cpuGroup" . | fromJson) }}
    - {{- include "drystream.workerGroup" (dict "root" $ "group" .) | nindent 6 }}
    {{- end }}
{{- end }}
