{{/* Divides the config as drystream/ray_serve/applications.py does. A test holds the two together. */}}
{{- define "drystream.serveConfig" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $models := include "drystream.models" . | fromJson -}}
{{- $application := dict "name" $constants.application "route_prefix" "/" -}}
{{- $applications := list $application -}}
{{- if $models -}}
  {{- $live := dict "models" dict "capacity" $config.scaling.gateway.max_ongoing_requests -}}
  {{- $_ := set $live "default_model" (include "drystream.defaultModel" .) -}}
  {{- range include "drystream.gatewaySettings" . | splitList " " -}}
    {{- if hasKey $config . }}{{ $_ := set $live . (get $config .) }}{{ end -}}
  {{- end -}}
  {{- range $name, $model := $models -}}
    {{- include "drystream.fitToGpus" (list $ $model) -}}
    {{- $own := include "drystream.divided" $model | fromJson -}}
    {{- $_ := set $live.models $name $own.live -}}
    {{- $ownName := printf "%s-%s" $constants.application (regexReplaceAll $constants.unsafeInFileNames $name "_") -}}
    {{- $applications = append $applications (dict "name" $ownName "route_prefix" nil "import_path" $constants.builders.model "args" (set $own.args "alias" $name) "deployments" $own.deployments) -}}
  {{- end -}}
  {{- $cpus := pick ($config.cpus | default dict) "gateway" -}}
  {{- $_ := set $application "import_path" $constants.builders.gateway -}}
  {{- $_ := set $application "args" (ternary dict (dict "cpus" $cpus) (empty $cpus)) -}}
  {{- $_ := set $application "deployments" (list (include "drystream.deployment" (list "gateway" $config $live) | fromJson)) -}}
{{- else -}}
  {{- include "drystream.fitToGpus" (list . $config) -}}
  {{- $own := include "drystream.divided" (omit $config "models" "default_model") | fromJson -}}
  {{- $_ := set $application "import_path" $constants.builders.oneModel -}}
  {{- $_ := set $application "args" $own.args -}}
  {{- $_ := set $application "deployments" (prepend $own.deployments (include "drystream.deployment" (list "gateway" $config $own.live) | fromJson)) -}}
{{- end -}}
{{- if .Values.handover.warmUp -}}
  {{- $args := dict "service" (printf "http://%s:8000" (include "drystream.service" .)) "seconds" (int .Values.handover.seconds) -}}
  {{- $applications = append $applications (dict "name" "warm-up" "route_prefix" nil "import_path" "drystream.kubernetes.warm_up:build" "args" $args) -}}
{{- end -}}
{{/* JSON is YAML, and has one way to write a newline. */}}
{{- dict "http_options" (dict "host" (ternary "::" "0.0.0.0" (eq .Values.ipFamily "IPv6")) "port" 8000) "applications" $applications | toPrettyJson | include "drystream.escapeForYaml" -}}
{{- end }}

{{/* Takes one model's config, and gives its args, its live settings, and its resolver and model deployments. */}}
{{- define "drystream.divided" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- $config := . -}}
{{/* Begin: written by scripts/generate. */}}
{{- $args := pick $config "model" "revision" "tokenizer" "tokenizer_revision" "chat_template_file" "chat_template_text" "family" "images" "dtype" "ctx_size" "device" "tensor_parallel_size" "pipeline_parallel_size" "gpu_type" "min_gpus_per_node" "speculative_config" "engine_args" "engine_env" "stall_timeout" "cpus" -}}
{{- $live := omit $config "scaling" "drain_timeout" -}}
{{/* End: written by scripts/generate. */}}
{{- range keys $args }}{{ $_ := unset $live . }}{{ end -}}
{{- if $config.adapters -}}
  {{- $engine := $constants.loraDefaults -}}
  {{- include "drystream.spellEngineArgs" $args -}}
  {{- include "drystream.overlay" (list $engine ($args.engine_args | default dict)) -}}
  {{- $_ := set $args "engine_args" $engine -}}
{{- end -}}
{{- $resolver := include "drystream.deployment" (list "resolver" $config $live) | fromJson -}}
{{- $model := include "drystream.deployment" (list "model" $config nil) | fromJson -}}
{{- dict "args" $args "live" $live "deployments" (list $resolver $model) | toJson -}}
{{- end }}

{{/* Takes a deployment's name, the config with its scaling, and its live settings. */}}
{{- define "drystream.deployment" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- $name := index . 0 -}}
{{- $config := index . 1 -}}
{{- $scaling := get $config.scaling $name -}}
{{- $deployment := dict "name" $name "graceful_shutdown_timeout_s" $config.drain_timeout -}}
{{- $autoscaling := $constants.fixedAutoscaling -}}
{{- range $key, $value := $scaling -}}
  {{- $_ := set (ternary $deployment $autoscaling (has $key $constants.deploymentLimits)) $key $value -}}
{{- end -}}
{{- $_ := set $deployment "autoscaling_config" $autoscaling -}}
{{- if ne $name "model" }}{{ $_ := set $deployment "user_config" (index . 2) }}{{ end -}}
{{- toJson $deployment -}}
{{- end }}
