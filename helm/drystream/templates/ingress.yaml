{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host is required with ingress.enabled" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $host }}]}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "drystream.service" . }}, port: {number: 8000}}
{{- end }}
