{{- if eq (include "drystream.keySource" .) "generated" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "drystream.generatedKeyName" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  annotations: {{ include "drystream.keptForRedis" . }}
# A tool that cannot look the key up renders another each time. It then fails, and does not lock the clients out.
immutable: true
data:
  api-key: {{ include "drystream.generatedKey" . | default (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
