{{- $accounts := dict }}
{{- range include "drystream.groups" . | fromJsonArray }}
  {{- $account := include "drystream.serviceAccount" (dict "root" $ "group" .) | fromJson }}
  {{- if $account.create }}{{ $_ := set $accounts $account.name $account }}{{ end }}
{{- end }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .name }}
  labels: {{- include "drystream.labels" $ | nindent 4 }}
  annotations: {{ include "drystream.keptForRedis" $ | fromJson | merge (.annotations | default dict) | include "drystream.texts" }}
{{- end }}
