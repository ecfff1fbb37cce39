apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ include "drystream.name" . }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
spec: {{- mergeOverwrite (include "drystream.rayServiceSpec" . | fromYaml) .Values.rayService | toYaml | nindent 2 }}
