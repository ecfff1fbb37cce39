{{- if eq (include "drystream.keySource" .) "generated" }}
{{- $name := include "drystream.generatedKeyName" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  # A cluster that is being replaced or deleted still starts pods that need it.
  annotations: {helm.sh/resource-policy: keep}
# A tool that cannot look the key up renders another each time. It then fails, and does not lock the clients out.
immutable: true
data:
  api-key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "api-key" (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
