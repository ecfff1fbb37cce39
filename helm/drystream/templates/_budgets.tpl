{{/*
Takes the root, and gives the pods of each role that an eviction must leave, as JSON. A role without a budget is absent.

A budget cannot say "one at a time", since maxUnavailable needs a scale subresource that a RayCluster lacks. So by
default, workers have one only where there is always a second pod to serve.
*/}}
{{- define "drystream.budgets" -}}
{{- $budgets := dict -}}
{{- if .Values.disruptionBudget.enabled -}}
  {{- if not (.Values.redis).address }}{{ $_ := set $budgets "head" 1 }}{{ end -}}
  {{- range $role, $fewest := include "drystream.fewestWorkers" . | fromJson -}}
    {{- $kept := $.Values.disruptionBudget.minAvailable -}}
    {{- if kindIs "invalid" $kept }}{{ $kept = ternary 1 0 (gt (int $fewest) 1) }}{{ end -}}
    {{- if $kept }}{{ $_ := set $budgets $role $kept }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toJson $budgets -}}
{{- end }}

{{/* Takes the root, and gives the fewest pods of each role that can be counted on to be ready, as JSON. */}}
{{- define "drystream.fewestWorkers" -}}
{{- $config := include "drystream.config" . | fromJson -}}
{{/* A worker is ready only while it has a replica's first process, and Serve may put small replicas together. */}}
{{- $fewest := dict "cpu" 1 -}}
{{- if eq (include "drystream.device" .) "gpu" -}}
  {{- $largestPod := include "drystream.gpuGroups" . | fromJsonArray | include "drystream.largestPod" -}}
  {{- $gpus := 0 -}}
  {{- $replicas := 0 -}}
  {{- range include "drystream.models" . | fromJson | default (dict "" $config) -}}
    {{- $gpus = add $gpus (mul (.tensor_parallel_size | default 1) .scaling.model.min_replicas) -}}
    {{- $replicas = add $replicas .scaling.model.min_replicas -}}
  {{- end -}}
  {{- $_ := set $fewest "gpu" (divf $gpus $largestPod | ceil | min $replicas) -}}
{{- end -}}
{{- toJson $fewest -}}
{{- end }}
