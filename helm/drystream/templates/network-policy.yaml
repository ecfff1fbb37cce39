{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "drystream.rayPodLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "drystream.rayPodLabels" . | nindent 14 }}
    - ports: [{port: 8000}]
      {{- with .Values.networkPolicy.clients }}
      from: {{ append . (dict "podSelector" (dict "matchLabels" (dict "drystream/test" $.Release.Name))) | toJson }}
      {{- end }}
    {{- with .Values.networkPolicy.operator }}
    - ports: [{port: 8265}, {port: 8000}]
      from: {{ toJson . }}
    {{- end }}
    {{- if or .Values.networkPolicy.scrapers .Values.podMonitor.enabled }}
    # Prometheus could be anywhere, and Ray asks it for its token.
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.scrapers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
