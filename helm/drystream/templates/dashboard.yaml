{{- if .Values.dashboard.enabled }}
{{- $release := include "drystream.metricsSelector" . }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "dashboard-panels.yaml" | fromYamlArray }}
  {{- $targets := list }}
  {{- range $legend, $query := $panel.queries }}
    {{- $query = replace "{}" (printf "{%s}" $release) $query }}
    {{- $query = replace "{model}" (printf "{%s,model=~\"$model\"}" $release) $query }}
    {{- $query = replace "{model_name}" (printf "{%s,model_name=~\"$model\"}" $release) $query }}
    {{- $targets = append $targets (dict "refId" (printf "Q%d" (len $targets)) "legendFormat" $legend "expr" $query) }}
  {{- end }}
  {{- $place := dict "w" 12 "h" 8 "x" (mul 12 (mod $index 2)) "y" (mul 8 (div $index 2)) }}
  {{- $panels = append $panels (dict "id" (add1 $index) "type" "timeseries" "title" $panel.title "gridPos" $place "targets" $targets "datasource" (dict "type" "prometheus" "uid" "${source}") "fieldConfig" (dict "defaults" (dict "unit" $panel.unit))) }}
{{- end }}
{{- $source := dict "name" "source" "type" "datasource" "query" "prometheus" }}
{{- $model := dict "name" "model" "type" "query" "datasource" (dict "type" "prometheus" "uid" "${source}") "query" (printf "label_values(ray_drystream_requests_total{%s}, model)" $release) "refresh" 2 "multi" true "includeAll" true "allValue" ".*" "current" (dict "text" "All" "value" "$__all") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "drystream.name" . }}-dashboard
  labels: {{ merge (include "drystream.labels" . | fromYaml) .Values.dashboard.labels | toJson }}
data:
  {{ include "drystream.name" . }}.json: {{ dict "title" (printf "drystream: %s/%s" .Release.Namespace .Release.Name) "schemaVersion" 39 "refresh" "30s" "panels" $panels "templating" (dict "list" (list $source $model)) | toJson | toJson }}
{{- end }}
