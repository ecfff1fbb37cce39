{{- if (.Values.alerts).enabled }}
{{- $name := include "drystream.name" . }}
{{- $rules := .Files.Get "alert-rules.yaml" }}
{{- $rules = replace "$RELEASE" (include "drystream.metricsSelector" .) $rules }}
{{- $rules = replace "$NAMESPACE" .Release.Namespace $rules | replace "$NAME" $name | fromYamlArray }}
{{- range $rules }}
  {{- $_ := merge .labels (dict "namespace" $.Release.Namespace "drystream_release" $.Release.Name) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ merge (include "drystream.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toJson }}
spec:
  groups:
    - name: {{ $name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
