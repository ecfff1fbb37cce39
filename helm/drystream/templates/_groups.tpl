{{/* Takes the root, and gives all groups of pods as a JSON list: the head, the CPU workers, and the GPU workers. */}}
{{- define "drystream.groups" -}}
{{- $first := list (include "drystream.headGroup" . | fromJson) (include "drystream.cpuGroup" . | fromJson) -}}
{{- include "drystream.gpuGroups" . | fromJsonArray | concat $first | toJson -}}
{{- end }}

{{/*
Takes the root, and gives the GPU worker groups as a JSON list. Each is its values with every default, and its name.

With several models, a group without gpusPerPod becomes one for each size of pod. KubeRay replaces the cluster unless
a new group comes last, so the sizes ascend, and the powers of two are there before a model needs them.
*/}}
{{- define "drystream.gpuGroups" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $usual := $config.tensor_parallel_size | default 1 | int -}}
{{- $sizes := list $usual -}}
{{- range include "drystream.models" . | fromJson -}}
  {{- $sizes = append $sizes (.tensor_parallel_size | default 1 | int) -}}
{{- end -}}
{{- $largest := .Values.maxGpusPerPod | default 1 -}}
{{- range $sizes }}{{ $largest = max $largest . }}{{ end -}}
{{- $groups := list -}}
{{- $divided := dict -}}
{{- $workers := dict -}}
{{- if eq (include "drystream.device" .) "gpu" }}{{ $workers = .Values.gpuWorkers | default dict | deepCopy }}{{ end -}}
{{- include "drystream.dropNulls" $workers -}}
{{- range $name, $group := $workers -}}
  {{- if and $config.models (not $group.gpusPerPod) -}}
    {{- $_ := set $divided $name $group -}}
  {{- else -}}
    {{- $groups = append $groups (include "drystream.gpuGroup" (list $ $name $group ($group.gpusPerPod | default $usual)) | fromJson) -}}
  {{- end -}}
{{- end -}}
{{- range $size := untilStep 1 (add1 $largest | int) 1 -}}
  {{- if has $size (concat $sizes (list 1 2 4 8 16)) -}}
    {{- range $name, $values := $divided -}}
      {{- $group := include "drystream.gpuGroup" (list $ $name $values $size) | fromJson -}}
      {{- $_ := set $group "name" (printf "%s-x%d" $name $size) -}}
      {{- $_ := set $group "madeFor" $size -}}
      {{- if ne $size $usual }}{{ $_ := set $group "minReplicas" 0 }}{{ end -}}
      {{- $groups = append $groups $group -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $groups -}}
{{- end }}

{{/* Takes the root, a key of gpuWorkers, its values and the GPUs of a pod. */}}
{{- define "drystream.gpuGroup" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
{{- $group := dict "name" $name "place" (printf "gpuWorkers.%s" $name) "role" "gpu" "minReplicas" 0 "maxReplicas" 16 -}}
{{- $_ := set $group "resourcesPerGpu" ($root.Values.resourcesPerGpu | default (dict "cpu" 4 "memory" "32Gi") | deepCopy) -}}
{{- if not (include "drystream.cachesOnTheNode" $root) }}{{ $_ := unset $group.resourcesPerGpu "ephemeral-storage" }}{{ end -}}
{{- $own := index . 2 | deepCopy -}}
{{- include "drystream.dropNulls" $own -}}
{{- include "drystream.overlay" (list $group $own) -}}
{{- $limits := ($group.resources).limits | default dict -}}
{{- include "drystream.dropNulls" $limits -}}
{{- if not (hasKey $limits "nvidia.com/gpu") }}{{ $_ := set $limits "nvidia.com/gpu" (index . 3 | int) }}{{ end -}}
{{- $_ := set $group "resources" (set ($group.resources | default dict) "limits" $limits) -}}
{{- $requests := dict -}}
{{- range $resource, $each := $group.resourcesPerGpu -}}
  {{- if $each }}{{ $_ := set $requests $resource (include "drystream.times" (list $each (include "drystream.gpusOfPod" $group))) }}{{ end -}}
{{- end -}}
{{- include "drystream.requestByDefault" (list $group $requests) -}}
{{- $tolerations := $group.tolerations | default list -}}
{{- $keys := list -}}
{{- range $tolerations }}{{ $keys = append $keys .key }}{{ end -}}
{{- if not (has "nvidia.com/gpu" $keys) -}}
  {{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") -}}
{{- end -}}
{{- set $group "tolerations" $tolerations | toJson -}}
{{- end }}

{{/* Takes the root, and gives the CPU workers in the same form. */}}
{{- define "drystream.cpuGroup" -}}
{{- $group := dict "name" "cpu" "place" "cpuWorkers" "role" "cpu" "minReplicas" 0 "maxReplicas" 0 -}}
{{- include "drystream.overlay" (list $group (deepCopy .Values.cpuWorkers)) -}}
{{- if and (eq (include "drystream.device" .) "cpu") (include "drystream.cachesOnTheNode" .) -}}
  {{- include "drystream.requestByDefault" (list $group (dict "ephemeral-storage" "10Gi")) -}}
{{- end -}}
{{- toJson $group -}}
{{- end }}

{{- define "drystream.headGroup" -}}
{{- merge (dict "place" "head" "role" "head") (deepCopy .Values.head) | toJson -}}
{{- end }}

{{/* Takes a group, and requests that it gets unless it has its own. Kubernetes takes a limit for a missing request. */}}
{{- define "drystream.requestByDefault" -}}
{{- $group := first . -}}
{{- $resources := $group.resources | default dict -}}
{{- $requests := last . -}}
{{- range $resource, $limit := $resources.limits }}{{ if $limit }}{{ $_ := unset $requests $resource }}{{ end }}{{ end -}}
{{- include "drystream.overlay" (list $requests ($resources.requests | default dict)) -}}
{{- include "drystream.dropNulls" $requests -}}
{{- $_ := set $group "resources" (set $resources "requests" $requests) -}}
{{- end }}

{{/* Takes a group, and gives the CPUs that Ray counts in one of its pods. */}}
{{- define "drystream.cpusOfPod" -}}
{{- coalesce ((.resources).limits).cpu ((.resources).requests).cpu | default 0 | include "drystream.quantity" | float64 | ceil -}}
{{- end }}

{{/* Takes a group, and gives the GPUs that KubeRay counts in one of its pods. */}}
{{- define "drystream.gpusOfPod" -}}
{{- $gpus := 0 -}}
{{- range $resource, $amount := .resources.limits -}}
  {{- if regexMatch "gpu$|/mig-" $resource }}{{ $gpus = max $gpus $amount }}{{ end -}}
{{- end -}}
{{- $gpus -}}
{{- end }}

{{/* Takes a quantity such as 500m or 4Gi, and gives it as a number. */}}
{{- define "drystream.quantity" -}}
{{- $units := dict "n" 1e-9 "u" 1e-6 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 -}}
{{- $units = merge $units (dict "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60) -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- mulf (toString . | trimSuffix $unit) (dig $unit 1 $units) -}}
{{- end }}

{{/* Takes a quantity and a count, and gives their product in the quantity's unit. */}}
{{- define "drystream.times" -}}
{{- $unit := regexFind "[A-Za-z]*$" (first . | toString) -}}
{{- mulf (first . | toString | trimSuffix $unit) (last .) | toJson }}{{ $unit -}}
{{- end }}

{{/* Takes GPU groups and a type of GPU, and gives those that have it as JSON. With no type, it gives all. */}}
{{- define "drystream.groupsOfType" -}}
{{- $type := last . -}}
{{- $groups := list -}}
{{- range first . -}}
  {{- if or (not $type) (eq .gpuType $type) }}{{ $groups = append $groups . }}{{ end -}}
{{- end -}}
{{- toJson $groups -}}
{{- end }}

{{/* Takes GPU groups, and gives the GPUs of their largest pod. */}}
{{- define "drystream.largestPod" -}}
{{- $gpus := 1 -}}
{{- range . }}{{ if .maxReplicas }}{{ $gpus = max $gpus (include "drystream.gpusOfPod" .) }}{{ end }}{{ end -}}
{{- $gpus -}}
{{- end }}
