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
  # A cluster that is being replaced or deleted still starts pods that need it.
  annotations: {{ set (.annotations | default dict) "helm.sh/resource-policy" "keep" | include "drystream.texts" }}
{{- end }}
