{{/* The drystream config as JSON, with the device and the parallel size that `gpus` implies. */}}
{{- define "drystream.config" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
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
{{- range $key := $constants.settingsWithEntries }}{{ include "drystream.dropNulls" (get $config $key) }}{{ end -}}
{{- include "drystream.requireUtf8" (list "config" $config) -}}
{{- range $name, $entry := $config.models -}}
  {{- include "drystream.dropNulls" $entry -}}
  {{- include "drystream.dropNulls" $entry.adapters -}}
  {{- include "drystream.requireUtf8" (list (printf "config.models.%s" $name) $entry) -}}
{{- end -}}
{{- toJson $config | include "drystream.escapeForYaml" -}}
{{- end }}

{{/* Null is how Helm's users remove an entry, but Helm removes only those that values.yaml has. */}}
{{- define "drystream.dropNulls" -}}
{{- $mapping := . | default dict -}}
{{- range $key, $value := $mapping -}}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $mapping $key }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Takes a place and its settings. JSON would replace each byte that is not UTF-8, in silence. */}}
{{- define "drystream.requireUtf8" -}}
{{- $place := first . -}}
{{- with (last .).chat_template_text -}}
  {{- if ne . (list . | toJson | fromJsonArray | first) -}}
    {{- fail (printf "%s.chat_template_text is not UTF-8 text; save its file as UTF-8" $place) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes JSON, and escapes what YAML would refuse or fold: U+007F to U+009F, and the byte order mark. */}}
{{- define "drystream.escapeForYaml" -}}
{{- $json := . -}}
{{- range $code := append (untilStep 0x7f 0xa0 1) 0xfeff -}}
  {{- $json = replace (printf "%c" $code) (printf "\\u%04x" $code) $json -}}
{{- end -}}
{{- $json -}}
{{- end }}
