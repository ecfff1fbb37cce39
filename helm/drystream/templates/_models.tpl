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

{{- define "drystream.gpusOfReplica" -}}
{{- mul (.tensor_parallel_size | default 1) (.pipeline_parallel_size | default 1) -}}
{{- end }}

{{/*
Takes the root and a model's settings, and adds the defaults for a GPU.

No GPU pod may exist when the model is built, so the chart says how many GPUs stay together. It chooses as
drystream/ray_serve/placement.py does.
*/}}
{{- define "drystream.fitToGpus" -}}
{{- $root := first . -}}
{{- $model := last . -}}
{{- if eq (include "drystream.device" $root) "gpu" -}}
  {{- $defaults := (include "drystream.constants" . | fromJson).gpuDefaults -}}
  {{- $gpus := include "drystream.gpusOfReplica" $model | int -}}
  {{- if and (gt $gpus 1) (not ($root.Values.rayService.rayClusterConfig).workerGroupSpecs) -}}
    {{- $shards := $model.tensor_parallel_size | default 1 | int -}}
    {{/* The sizes that are made for other models do not count, or adding a model would restart this one. */}}
    {{- $groups := list -}}
    {{- range include "drystream.groupsOfType" (list (include "drystream.gpuGroups" $root | fromJsonArray) $model.gpu_type) | fromJsonArray -}}
      {{- if eq (.madeFor | default $shards | int) $shards }}{{ $groups = append $groups . }}{{ end -}}
    {{- end -}}
    {{- $largest := include "drystream.largestPod" $groups | int -}}
    {{- range list 1 $shards $gpus -}}
      {{- if le . $largest }}{{ $_ := set $defaults "min_gpus_per_node" . }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := merge $model $defaults -}}
{{- end -}}
{{- end }}

{{/* Helm sorts the models. So that a new one does not become the default, that stays what the release has now. */}}
{{- define "drystream.defaultModel" -}}
{{- $models := include "drystream.models" . | fromJson -}}
{{- $running := include "drystream.running" . | fromJson | dig "serveConfigV2" "" | fromYaml -}}
{{- $application := $running.applications | default list | first | default dict -}}
{{- $live := ($application.deployments | default list | first | default dict).user_config | default dict -}}
{{- $candidates := list $live.default_model $live.alias -}}
{{/* The release may have had a single model until now. */}}
{{- range $name, $model := $models -}}
  {{- if eq $model.model ($application.args).model }}{{ $candidates = append $candidates $name }}{{ end -}}
{{- end -}}
{{- $known := list -}}
{{- range concat (compact $candidates) (keys $models | sortAlpha) -}}
  {{- if hasKey $models . }}{{ $known = append $known . }}{{ end -}}
{{- end -}}
{{- .Values.config.default_model | default (first $known) -}}
{{- end }}
