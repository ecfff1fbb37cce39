{{- $own := .Values.rayService -}}
{{/* Groups or applications of your own are not ours to judge. */}}
{{- $headResources := pick ((($own.rayClusterConfig).headGroupSpec).rayStartParams | default dict) "num-cpus" "num-gpus" -}}
{{- if not (or $own.serveConfigV2 ($own.rayClusterConfig).workerGroupSpecs $headResources) }}
{{- include "drystream.requireRoom" . }}
{{- end }}
{{- $spec := mergeOverwrite (include "drystream.rayServiceSpec" . | fromYaml) (deepCopy $own) }}

{{- /* A list of your own replaces ours, but must not open the API or send clients to the GPU pods. */}}
{{- $key := include "drystream.keyVariable" . | fromJsonArray }}
{{- range prepend $spec.rayClusterConfig.workerGroupSpecs $spec.rayClusterConfig.headGroupSpec }}
  {{- with ((.template).spec).containers | default list | first }}
    {{- $_ := set . "env" (include "drystream.joined" (list "name" $key .env) | fromJsonArray) }}
  {{- end }}
{{- end }}
{{- range $spec.serveService.spec.ports }}
  {{- if eq .name "serve" }}{{ $_ := set . "targetPort" "serve" }}{{ end }}
{{- end }}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  # Left to add this itself, KubeRay rewrites the worker groups and so owns them, and Helm 4 then refuses every upgrade.
  finalizers: [ray.io/rayservice-finalizer]
spec: {{- toYaml $spec | nindent 2 }}
