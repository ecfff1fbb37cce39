{{/* Takes the root, and refuses values whose pods or replicas would wait for ever. */}}
{{- define "drystream.requireRoom" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{- $cpuGroup := include "drystream.cpuGroup" . | fromJson -}}
{{- $gpuGroups := include "drystream.gpuGroups" . | fromJsonArray -}}
{{- $isOnGpus := eq (include "drystream.device" .) "gpu" -}}
{{- include "drystream.requireRequestsToFitLimits" (list "head" .Values.head.resources) -}}
{{- range prepend $gpuGroups $cpuGroup -}}
  {{- include "drystream.requireRequestsToFitLimits" (list .place .resources) -}}
  {{- if gt (int .minReplicas) (int .maxReplicas) -}}
    {{- fail (printf "%s.minReplicas is %v, above its maxReplicas of %v" .place .minReplicas .maxReplicas) -}}
  {{- end -}}
{{- end -}}

{{- $models := dict -}}
{{- range $name, $model := include "drystream.models" . | fromJson -}}
  {{- $_ := set $models (printf "config.models.%s" $name) $model -}}
{{- end -}}
{{- $models = $models | default (dict "config" $config) -}}

{{/* Each need is a deployment's place in the values, its name and its config. */}}
{{- $needs := list (list "config" "gateway" $config) -}}
{{- range $place, $model := $models -}}
  {{- $needs = append $needs (list $place "resolver" $model) -}}
  {{- if not $isOnGpus }}{{ $needs = append $needs (list $place "model" $model) }}{{ end -}}
{{- end -}}
{{- include "drystream.requireCpuWorkers" (list $cpuGroup $needs) -}}
{{- if $isOnGpus -}}
  {{- include "drystream.requireGpuWorkers" (list $gpuGroups $models) -}}
  {{- include "drystream.requireGpuTypes" (list $gpuGroups $models) -}}
{{- end -}}
{{- end }}

{{/* The models that ask for a type of GPU have to fit the groups of that type. */}}
{{- define "drystream.requireGpuTypes" -}}
{{- $byType := dict -}}
{{- range $place, $model := last . -}}
  {{- $groups := include "drystream.groupsOfType" (list (first $) $model.gpu_type) | fromJsonArray -}}
  {{- with $model.gpu_type -}}
    {{- if not $groups }}{{ fail (printf "%s.gpu_type is %s, but no group of gpuWorkers has that gpuType" $place .) }}{{ end -}}
    {{- $_ := set $byType . (set (get $byType . | default dict) $place $model) -}}
    {{- include "drystream.requireGpuWorkers" (list $groups (get $byType .)) -}}
  {{- end -}}
  {{- $together := include "drystream.gpusOfReplica" $model | min ($model.min_gpus_per_node | default 1) -}}
  {{- $largest := include "drystream.largestPod" $groups | int -}}
  {{- if gt $together $largest -}}
    {{- fail (printf "%s.min_gpus_per_node is %v, but its largest pod in gpuWorkers has %d" $place $model.min_gpus_per_node $largest) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "drystream.requireRequestsToFitLimits" -}}
{{- $place := first . -}}
{{- $resources := last . | default dict -}}
{{- range $resource, $limit := $resources.limits -}}
  {{- $request := get ($resources.requests | default dict) $resource | default 0 -}}
  {{- $excess := subf (include "drystream.quantity" $request) (include "drystream.quantity" ($limit | default 0)) -}}
  {{/* A device's request has to equal its limit. */}}
  {{- if and $request $limit (or (gt $excess 0.0) (and (lt $excess 0.0) (contains "/" $resource))) -}}
    {{- fail (printf "%s.resources: requests.%s is %v, which does not fit limits.%s, which is %v" $place $resource $request $resource $limit) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes a deployment's name and its config, and gives the CPUs that one replica reserves. */}}
{{- define "drystream.cpusOfReplica" -}}
{{- $constants := include "drystream.constants" . | fromJson -}}
{{- (last .).cpus | default dict | dig (first .) (get $constants.defaultCpus (first .)) -}}
{{- end }}

{{- define "drystream.requireCpuWorkers" -}}
{{- $group := first . -}}
{{- $inPod := include "drystream.cpusOfPod" $group | float64 -}}
{{- if not $inPod }}{{ fail "cpuWorkers.resources has neither requests.cpu nor limits.cpu, and Ray's autoscaler needs one" }}{{ end -}}
{{- $total := 0.0 -}}
{{- $largestSleeper := 0.0 -}}
{{- range last . -}}
  {{- $name := index . 1 -}}
  {{- $config := index . 2 -}}
  {{- $cpus := include "drystream.cpusOfReplica" (list $name $config) | float64 -}}
  {{- if gt $cpus $inPod -}}
    {{- fail (printf "%s.cpus.%s is %v, but cpuWorkers.resources gives a pod %v CPUs" (first .) $name $cpus $inPod) -}}
  {{- end -}}
  {{- $fewest := dig "scaling" $name "min_replicas" 1 $config -}}
  {{- $total = addf $total (mulf $cpus $fewest) -}}
  {{- if not $fewest }}{{ $largestSleeper = maxf $largestSleeper $cpus }}{{ end -}}
{{- end -}}
{{- $total = addf $total $largestSleeper -}}
{{- if gt $total (mulf $inPod $group.maxReplicas) -}}
  {{- fail (printf "config.cpus needs %v CPUs, for every min_replicas and one replica from zero, but cpuWorkers.maxReplicas is %v, with %v CPUs in a pod" $total $group.maxReplicas $inPod) -}}
{{- end -}}
{{- end }}

{{- define "drystream.requireGpuWorkers" -}}
{{- $ceiling := 0 -}}
{{- $mostCpus := 0.0 -}}
{{- $allCpus := 0.0 -}}
{{- $ceilings := list -}}
{{- range first . -}}
  {{- $gpus := include "drystream.gpusOfPod" . -}}
  {{- $ceiling = add $ceiling (mul $gpus .maxReplicas) -}}
  {{- $ceilings = append $ceilings (printf "%s.maxReplicas is %v with %v in a pod" .place .maxReplicas $gpus) -}}
  {{- $cpus := include "drystream.cpusOfPod" . -}}
  {{- $allCpus = addf $allCpus (mulf $cpus .maxReplicas) -}}
  {{- if .maxReplicas }}{{ $mostCpus = maxf $mostCpus $cpus }}{{ end -}}
{{- end -}}
{{- $allowed := printf "gpuWorkers allows %d (%s)" $ceiling (join ", " $ceilings | default "it has no group") -}}
{{- $total := 0 -}}
{{- $totalCpus := 0.0 -}}
{{- $largestSleeper := 0 -}}
{{- range $place, $model := last . -}}
  {{- $gpus := include "drystream.gpusOfReplica" $model | int64 -}}
  {{- if gt $gpus $ceiling -}}
    {{- fail (printf "%s has gpus: %d for each replica, but %s" $place $gpus $allowed) -}}
  {{- end -}}
  {{- $cpus := include "drystream.cpusOfReplica" (list "model" $model) | float64 -}}
  {{- if gt $cpus $mostCpus -}}
    {{- fail (printf "%s.cpus.model is %v, but the resources in gpuWorkers give a pod at most %v CPUs" $place $cpus $mostCpus) -}}
  {{- end -}}
  {{- $fewest := dig "scaling" "model" "min_replicas" 1 $model -}}
  {{- $total = add $total (mul $gpus $fewest) -}}
  {{- $totalCpus = addf $totalCpus (mulf $cpus $fewest) -}}
  {{- if not $fewest }}{{ $largestSleeper = max $largestSleeper $gpus }}{{ end -}}
{{- end -}}
{{- $total = add $total $largestSleeper -}}
{{- if gt $total $ceiling -}}
  {{- fail (printf "gpus needs %d GPUs, for every min_replicas and one replica from zero, but %s" $total $allowed) -}}
{{- end -}}
{{- if gt $totalCpus $allCpus -}}
  {{- fail (printf "config.cpus.model needs %v CPUs for every min_replicas, but all pods of gpuWorkers have %v" $totalCpus $allCpus) -}}
{{- end -}}
{{- end }}
