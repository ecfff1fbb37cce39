{{- range $role, $kept := include "drystream.budgets" . | fromJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "drystream.name" $ }}-{{ $role }}
  labels: {{- include "drystream.labels" $ | nindent 4 }}
spec:
  minAvailable: {{ int $kept }}
  # A GPU pod that holds only a later pipeline stage has no Serve proxy, and so never counts as ready.
  unhealthyPodEvictionPolicy: {{ ternary "IfHealthyBudget" "AlwaysAllow" (eq $role "gpu") }}
  selector:
    matchLabels:
      {{- include "drystream.rayPodLabels" $ | nindent 6 }}
      drystream/role: {{ $role }}
{{- end }}
