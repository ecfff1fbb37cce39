{{- if .Values.disruptionBudget.enabled }}
{{- range $role := list "head" "cpu" "gpu" }}
{{- if or (ne $role "gpu") (eq (include "drystream.config" $ | fromJson).device "gpu") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "drystream.name" $ }}-{{ $role }}
  labels: {{- include "drystream.labels" $ | nindent 4 }}
spec:
  # Not maxUnavailable, which needs a scale subresource that a RayCluster lacks.
  minAvailable: {{ ternary 1 (int $.Values.disruptionBudget.minAvailable) (eq $role "head") }}
  # A GPU pod that holds only a later pipeline stage has no Serve proxy, and so never counts as ready.
  unhealthyPodEvictionPolicy: {{ ternary "IfHealthyBudget" "AlwaysAllow" (eq $role "gpu") }}
  selector:
    matchLabels:
      {{- include "drystream.rayPodLabels" $ | nindent 6 }}
      drystream/role: {{ $role }}
{{- end }}
{{- end }}
{{- end }}
