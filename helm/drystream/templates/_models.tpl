{{/* The live settings that only the gateway of several models gets. */}}
{{/* Begin: written by scripts/generate. */}}
{{- define "drystream.gatewaySettings" -}}
allowed_origins api_key_sha256 api_keys playground send_timeout share_prefix_cache
{{- end }}
{{/* End: written by scripts/generate. */}}

{{/* Takes two mappings, and lays the second over the first. */}}
{{- define "drystream.overlay" -}}
{{- $below := first . -}}
{{- range $key, $value := last . -}}
  {{- if and (kindIs "map" $value) (kindIs "map" (get $below $key)) -}}
    {{- include "drystream.overlay" (list (get $below $key) $value) -}}
  {{- else -}}
    {{- $_ := set $below $key $value -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes a model's settings, and gives its engine_args one spelling, so that two layers of them can merge. */}}
{{- define "drystream.spellEngineArgs" -}}
{{- if .engine_args -}}
  {{- $arguments := dict -}}
  {{- range $key, $value := .engine_args }}{{ $_ := set $arguments (trimPrefix "--" $key | replace "-" "_") $value }}{{ end -}}
  {{- $_ := set . "engine_args" $arguments -}}
{{- end -}}
{{- end }}

{{/* Each entry of config.models with the defaults from the top, as drystream/config/models.py completes it. */}}
{{- define "drystream.models" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $defaults := omit $config "models" "default_model" -}}
{{- range include "drystream.gatewaySettings" . | splitList " " }}{{ $_ := unset $defaults . }}{{ end -}}
{{- with $defaults.cpus -}}
  {{- if not (unset . "gateway") }}{{ $_ := unset $defaults "cpus" }}{{ end -}}
{{- end -}}
{{- $models := dict -}}
{{- range $name, $entry := $config.models -}}
  {{- $model := deepCopy $defaults -}}
  {{- range $pair := $constants.settingPairs -}}
    {{- if pick $entry (first $pair) (last $pair) }}{{ $model = omit $model (first $pair) (last $pair) }}{{ end -}}
  {{- end -}}
  {{- range list $model $entry }}{{ include "drystream.spellEngineArgs" . }}{{ end -}}
  {{- include "drystream.overlay" (list $model $entry) -}}
  {{- $_ := set $model "alias" $name -}}
  {{- if not (or $model.scaling.model.min_replicas (dig "scaling" "resolver" dict $entry | keys | has "min_replicas")) -}}
    {{- $_ := set $model.scaling.resolver "min_replicas" 0 -}}
  {{- end -}}
  {{- $_ := set $models $name $model -}}
{{- end -}}
{{- toJson $models -}}
{{- end }}

{{/* cpu or gpu. Every pod has the same image, and its vLLM runs on only one of them. */}}
{{- define "drystream.device" -}}
{{- $default := (include "drystream.config" . | fromJson).device -}}
{{- $byDevice := dict -}}
{{- range $name, $model := include "drystream.models" . | fromJson -}}
  {{- $_ := set $byDevice (ternary $default $model.device (eq $model.device "auto")) $name -}}
{{- end -}}
{{- if gt (len $byDevice) 1 -}}
  {{- fail (printf "config.models.%s is on a CPU and %s on a GPU, but one image cannot run both" $byDevice.cpu $byDevice.gpu) -}}
{{- end -}}
{{- keys $byDevice | first | default $default -}}
{{- end }}
