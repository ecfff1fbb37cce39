{{- if .Values.podMonitor.enabled }}
{{- if eq .Values.ipFamily "IPv6" }}{{ fail "podMonitor needs ipFamily IPv4: Ray's metrics port has no IPv6. Scrape /metrics of the API" }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{ merge (include "drystream.labels" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "drystream.rayPodLabels" . | nindent 6 }}
  podTargetLabels: [drystream/release]
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials:
          name: {{ required "podMonitor needs secrets.rayToken.name: Ray guards /metrics with its token" .Values.secrets.rayToken.name | quote }}
          key: auth_token
{{- end }}
