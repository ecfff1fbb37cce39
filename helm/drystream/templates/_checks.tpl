{{/* Takes the root, and refuses values whose pods or replicas would wait for ever. */}}
{{- define "drystream.requireRoom" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $cpuGroup := include "drystream.cpuGroup" . | fromJson -}}
{{- $gpuGroups := include "drystream.gpuGroups" . | fromJsonArray -}}
{{- $isOnGpus := eq (include "drystream.device" .) "gpu" -}}
{{- include "drystream.requireLimitsAboveRequests" (list "head" .Values.head.resources) -}}
{{- range prepend $gpuGroups $cpuGroup -}}
  {{- include "drystream.requireLimitsAboveRequests" (list .place .resources) -}}
  {{- if gt (int .minReplicas) (int .maxReplicas) -}}
    {{- fail (printf "%s.minReplicas is %v, above its maxReplicas of %v" .place .minReplicas .maxReplicas) -}}
  {{- end -}}
{{- end -}}

{{- $models := dict -}}
{{- range $name, $model := include "drystream.models" . | fromJson -}}
  {{- $_ := set $models (printf "config.models.%s" $name) $model -}}
{{- end -}}
{{- $models = $models | default (dict "config" $config) -}}

{{/* Each need is a deployment's place in the values, its name, its config, and the CPUs that it has by default. */}}
{{- $needs := list (list "config" "gateway" $config 0.5) -}}
{{- range $place, $model := $models -}}
  {{- $needs = append $needs (list $place "resolver" $model 0.5) -}}
  {{- if not $isOnGpus }}{{ $needs = append $needs (list $place "model" $model 1) }}{{ end -}}
{{- end -}}
{{- include "drystream.requireCpuWorkers" (list $cpuGroup $needs) -}}
{{- if $isOnGpus }}{{ include "drystream.requireGpuWorkers" (list $gpuGroups $models) }}{{ end -}}
{{- end }}

{{- define "drystream.requireLimitsAboveRequests" -}}
{{- $place := first . -}}
{{- $resources := last . | default dict -}}
{{- range $resource, $limit := $resources.limits -}}
  {{- $request := get ($resources.requests | default dict) $resource | default 0 -}}
  {{- if gt (include "drystream.quantity" $request | float64) (include "drystream.quantity" $limit | float64) -}}
    {{- fail (printf "%s.resources: requests.%s is %v, above limits.%s, which is %v" $place $resource $request $resource $limit) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "drystream.requireCpuWorkers" -}}
{{- $group := first . -}}
{{- $inPod := include "drystream.cpusOfPod" $group | float64 -}}
{{- if not $inPod }}{{ fail "cpuWorkers.resources has neither requests.cpu nor limits.cpu, and Ray's autoscaler needs one" }}{{ end -}}
{{- if not $group.maxReplicas }}{{ fail "cpuWorkers.maxReplicas is 0, but config.scaling.gateway needs a CPU worker" }}{{ end -}}
{{- $total := 0.0 -}}
{{- range last . -}}
  {{- $name := index . 1 -}}
  {{- $config := index . 2 -}}
  {{- $cpus := $config.cpus | default dict | dig $name (index . 3) | float64 -}}
  {{- if gt $cpus $inPod -}}
    {{- fail (printf "%s.cpus.%s is %v, but cpuWorkers.resources gives a pod %v CPUs" (first .) $name $cpus $inPod) -}}
  {{- end -}}
  {{- $total = addf $total (mulf $cpus (dig "scaling" $name "min_replicas" 1 $config)) -}}
{{- end -}}
{{- if gt $total (mulf $inPod $group.maxReplicas) -}}
  {{- fail (printf "config.cpus times each min_replicas is %v CPUs, but cpuWorkers.maxReplicas is %v, with %v CPUs in a pod" $total $group.maxReplicas $inPod) -}}
{{- end -}}
{{- end }}

{{- define "drystream.requireGpuWorkers" -}}
{{- $ceiling := 0 -}}
{{- $mostCpus := 0.0 -}}
{{- $ceilings := list -}}
{{- range first . -}}
  {{- $gpus := include "drystream.gpusOfPod" . -}}
  {{- $ceiling = add $ceiling (mul $gpus .maxReplicas) -}}
  {{- $ceilings = append $ceilings (printf "%s.maxReplicas is %v with %v in a pod" .place .maxReplicas $gpus) -}}
  {{- if .maxReplicas }}{{ $mostCpus = maxf $mostCpus (include "drystream.cpusOfPod" .) }}{{ end -}}
{{- end -}}
{{- $allowed := printf "gpuWorkers allows %d (%s)" $ceiling (join ", " $ceilings | default "it has no group") -}}
{{- $total := 0 -}}
{{- range $place, $model := last . -}}
  {{- $gpus := mul ($model.tensor_parallel_size | default 1) ($model.pipeline_parallel_size | default 1) -}}
  {{- if gt $gpus $ceiling -}}
    {{- fail (printf "%s has gpus: %d for each replica, but %s" $place $gpus $allowed) -}}
  {{- end -}}
  {{- $cpus := $model.cpus | default dict | dig "model" 1 | float64 -}}
  {{- if gt $cpus $mostCpus -}}
    {{- fail (printf "%s.cpus.model is %v, but the resources in gpuWorkers give a pod at most %v CPUs" $place $cpus $mostCpus) -}}
  {{- end -}}
  {{- $total = add $total (mul $gpus (dig "scaling" "model" "min_replicas" 1 $model)) -}}
{{- end -}}
{{- if gt (int $total) (int $ceiling) -}}
  {{- fail (printf "gpus times scaling.model.min_replicas is %d GPUs, but %s" $total $allowed) -}}
{{- end -}}
{{- end }}
