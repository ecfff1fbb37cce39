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
    drystream/restart: {{ $values.restart | default "" | toJson | quote }}
    # It overlooks a change to the tolerations themselves.
    drystream/tolerations: {{ concat ($values.tolerations | default list) (.group.tolerations | default list) | default list | toJson | quote }}
spec:
  {{- $account := include "drystream.serviceAccount" . | fromJson }}
  {{- with $account.name }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  # KubeRay lets the head's account change the cluster, for the autoscaler. The workers may have the same account.
  automountServiceAccountToken: {{ or $isHead $account.automount false }}
  # KubeRay adds the autoscaler and a wait for the head. As process 1, each would ignore SIGTERM for this whole period.
  shareProcessNamespace: true
  terminationGracePeriodSeconds: {{ ternary (add $drain 30) (add $nodeDrain 15) $isHead }}
  containers:
    - name: ray
      resources: {{ toJson .group.resources }}
      {{- if $isHead }}
      lifecycle:
        preStop:
          exec: {command: [python, -m, drystream.kubernetes.head_exit]}
      {{- end }}
      env:
        - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: {{ ternary 0 $nodeDrain $isHead | quote }}}
        {{- toYaml $constants.nodeEnvironment | nindent 8 }}
        {{- if eq $values.ipFamily "IPv6" }}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        {{- end }}
      ports:
        {{- if ne .group.role "gpu" }}
        # KubeRay's Service selects every pod, but reaches only those that have a port of this name.
        - {name: serve, containerPort: 8000}
        {{- end }}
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

{{/* Takes the root and a group, and gives what the head's spec and the workers' have in common. */}}
{{- define "drystream.groupSpec" -}}
rayStartParams:
  {{- $parameters := get (dict "head" (dict "num-cpus" "0" "num-gpus" "0") "cpu" (dict "num-gpus" "0")) .group.role | default dict }}
  {{- if eq .root.Values.ipFamily "IPv6" }}
    {{- /* Ray prefers IPv4, of which a pod may have an address that is good only for leaving the cluster. */}}
    {{- $_ := set $parameters "node-ip-address" "$(POD_IP)" }}
    {{- if eq .group.role "head" }}{{ $_ := set $parameters "dashboard-host" "::" }}{{ end }}
  {{- end }}
  {{- toJson $parameters | nindent 2 }}
template: {{ include "drystream.pod" (dict "root" .root "group" .group "pod" (include "drystream.rayPod" . | fromYaml)) }}
{{- end }}

{{/* Takes the root and a group of workers. */}}
{{- define "drystream.workerGroup" -}}
{{- $labels := (include "drystream.constants" . | fromJson).nodeLabels -}}
groupName: {{ quote .group.name }}
replicas: {{ int .group.minReplicas }}
minReplicas: {{ int .group.minReplicas }}
maxReplicas: {{ int .group.maxReplicas }}
{{- range $key, $value := pick .group "priority" "idleTimeoutSeconds" }}
{{ $key }}: {{ int $value }}
{{- end }}
{{- if eq .group.role "gpu" }}
labels:
  # The gateway and the resolver avoid this label, so that they keep no GPU node alive.
  {{ $labels.gpu }}: "true"
  {{ $labels.gpuCount }}: {{ include "drystream.gpusOfPod" .group | quote }}
  {{- with .group.gpuType }}
  {{ $labels.gpuType }}: {{ quote . }}
  {{- end }}
{{- end }}
{{ include "drystream.groupSpec" . }}
{{- end }}

{{- define "drystream.rayServiceSpec" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $groups := include "drystream.groups" . | fromJsonArray -}}
rayClusterDeletionDelaySeconds: {{ add (int $config.drain_timeout) 60 }}
serveConfigV2: {{ include "drystream.serveConfig" . | toJson }}
serveService:
  spec:
    ports: [{name: serve, port: 8000}]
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
  headGroupSpec: {{- include "drystream.groupSpec" (dict "root" . "group" (first $groups)) | nindent 4 }}
  workerGroupSpecs:
    {{- range rest $groups }}
    - {{- include "drystream.workerGroup" (dict "root" $ "group" .) | nindent 6 }}
    {{- end }}
{{- end }}
