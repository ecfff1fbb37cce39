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
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 8080}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
