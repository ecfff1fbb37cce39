{{- if (.Values.cpuService).enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "drystream.name" . }}-cpu-svc
  labels: {{- include "drystream.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "drystream.rayPodLabels" . | nindent 4 }}
    drystream/role: cpu
  ports:
    - {name: serve, port: 8000}
{{- end }}
