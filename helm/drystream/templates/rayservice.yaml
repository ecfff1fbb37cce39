{{- $own := .Values.rayService -}}
{{/* Groups or applications of your own are not ours to judge. */}}
{{- $headResources := pick ((($own.rayClusterConfig).headGroupSpec).rayStartParams | default dict) "num-cpus" "num-gpus" -}}
{{- if not (or $own.serveConfigV2 ($own.rayClusterConfig).workerGroupSpecs $headResources) }}
{{- include "drystream.requireRoom" . }}
{{- end }}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  # Left to add this itself, KubeRay rewrites the worker groups and so owns them, and Helm 4 then refuses every upgrade.
  finalizers: [ray.io/rayservice-finalizer]
spec: {{- mergeOverwrite (include "drystream.rayServiceSpec" . | fromYaml) $own | toYaml | nindent 2 }}
