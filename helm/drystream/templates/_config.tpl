{{/* The drystream config as JSON, with the device and the parallel size that `gpus` implies. */}}
{{- define "drystream.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $gpus := int .Values.gpus -}}
{{- if $gpus -}}
  {{- $stages := int ($config.pipeline_parallel_size | default 1) -}}
  {{- $shards := int ($config.tensor_parallel_size | default (div $gpus $stages)) -}}
  {{- if or (ne (int (mul $shards $stages)) $gpus) (eq ($config.device | default "") "cpu") -}}
    {{- fail (printf "gpus is %d, which config.device, tensor_parallel_size or pipeline_parallel_size contradicts" $gpus) -}}
  {{- end -}}
  {{- $_ := set $config "tensor_parallel_size" $shards -}}
  {{- $_ := set $config "device" "gpu" -}}
{{- else if ne ($config.device | default "") "gpu" -}}
  {{- $_ := set $config "device" "cpu" -}}
{{- end -}}
{{- with $config.chat_template_text -}}
  {{- /* JSON would replace each byte that is not UTF-8, in silence. */ -}}
  {{- if ne . (list . | toJson | fromJsonArray | first) -}}
    {{- fail "config.chat_template_text is not UTF-8 text; save its file as UTF-8" -}}
  {{- end -}}
{{- end -}}
{{- toJson $config | include "drystream.escapeForYaml" -}}
{{- end }}

{{/* Takes JSON, and escapes what YAML would refuse or fold: U+007F to U+009F, and the byte order mark. */}}
{{- define "drystream.escapeForYaml" -}}
{{- $json := . -}}
{{- range $code := append (untilStep 0x7f 0xa0 1) 0xfeff -}}
  {{- $json = replace (printf "%c" $code) (printf "\\u%04x" $code) $json -}}
{{- end -}}
{{- $json -}}
{{- end }}

{{/* Divides the config as drystream/serve_config.py does. A test holds the two together. */}}
{{- define "drystream.serveConfig" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $args := pick $config "model" "revision" "tokenizer" "tokenizer_revision" "chat_template_file" "chat_template_text" "family" "dtype" "ctx_size" "device" "tensor_parallel_size" "pipeline_parallel_size" "speculative_config" "engine_args" "stall_timeout" "cpus" -}}
{{- $live := omit $config "scaling" "drain_timeout" -}}
{{- range keys $args }}{{ $_ := unset $live . }}{{ end -}}
{{- $deployments := list -}}
{{- range $name := list "gateway" "resolver" "model" -}}
  {{- $scaling := get $config.scaling $name -}}
  {{- $deployment := pick $scaling "max_ongoing_requests" "max_queued_requests" -}}
  {{- $_ := set $deployment "name" $name -}}
  {{- $_ := set $deployment "graceful_shutdown_timeout_s" $config.drain_timeout -}}
  {{- $_ := set $deployment "autoscaling_config" (set (omit $scaling "max_ongoing_requests" "max_queued_requests") "look_back_period_s" 15) -}}
  {{- if ne $name "model" }}{{ $_ := set $deployment "user_config" $live }}{{ end -}}
  {{- $deployments = append $deployments $deployment -}}
{{- end -}}
{{- $application := dict "name" "drystream" "route_prefix" "/" "import_path" "drystream.app:build" "args" $args "deployments" $deployments -}}
{{/* JSON is YAML, and has one way to write a newline. */}}
{{- dict "http_options" (dict "host" "0.0.0.0" "port" 8000) "applications" (list $application) | toPrettyJson | include "drystream.escapeForYaml" -}}
{{- end }}
