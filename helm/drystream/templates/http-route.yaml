{{- if .Values.httpRoute.enabled }}
{{- if not .Values.httpRoute.parentRefs }}{{ fail "httpRoute.parentRefs is required with httpRoute.enabled" }}{{ end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: {{ toJson .Values.httpRoute.hostnames }}
  rules:
    - backendRefs:
        - {name: {{ include "drystream.service" . }}, port: 8000}
      # A gateway's default timeout would cut long streams.
      timeouts: {request: 0s}
{{- end }}
