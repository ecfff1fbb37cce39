{{- if .Values.check.enabled }}
# A hook runs before the chart's other objects exist, so the config travels in the pod's own annotation.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "drystream.name" . }}-check
  labels: {{- include "drystream.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # A pod that cannot be scheduled, or cannot pull its image, never fails by itself.
  activeDeadlineSeconds: {{ int .Values.check.timeoutSeconds }}
  # Helm does not uninstall hooks, so one that failed goes after a day.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      annotations:
        drystream/config: {{ include "drystream.config" . | toJson }}
    spec:
      {{- include "drystream.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.head.nodeSelector }}
      tolerations: {{ toJson .Values.head.tolerations }}
      containers:
        - name: check
          {{- include "drystream.container" . | nindent 10 }}
          command: [drystream, check, --config, /etc/drystream/config.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          env: {{- include "drystream.env" . | nindent 12 }}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: config, mountPath: /etc/drystream}
      volumes:
        - {{ include "drystream.cacheVolume" . }}
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['drystream/config']"}
{{- end }}
