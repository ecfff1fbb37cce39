{{/* A hook runs before the chart's other objects exist, so it has its own account, and its config is an annotation. */}}
{{- define "drystream.checkPod" -}}
metadata:
  annotations:
    drystream/config: {{ include "drystream.config" . | toJson }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: check
      command: [drystream, check, --config, /etc/drystream/config.yaml]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: {cpu: 500m, memory: 2Gi}
        limits: {memory: 2Gi}
      {{- if eq (include "drystream.keySource" .) "secret" }}
      env: {{ include "drystream.keyVariable" . }}
      {{- end }}
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: drystream-config, mountPath: /etc/drystream}
  volumes:
    - {{ include "drystream.cacheVolume" . }}
    - name: drystream-config
      downwardAPI:
        items:
          - path: config.yaml
            fieldRef: {fieldPath: "metadata.annotations['drystream/config']"}
{{- end }}

{{- if .Values.check.enabled }}
{{- $name := printf "%s-check" (include "drystream.name" .) }}
{{- $head := dict "root" . "group" (include "drystream.headGroup" . | fromJson) }}
{{- $account := include "drystream.serviceAccount" $head | fromJson }}
{{- $pod := include "drystream.checkPod" . | fromYaml }}
{{- with $account.name }}{{ $_ := set $pod.spec "serviceAccountName" . }}{{ end }}
{{- if $account.create }}
{{- $_ := set $pod.spec "serviceAccountName" $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "drystream.labels" . | nindent 4 }}
  annotations:
    {{- range $key, $text := include "drystream.texts" $account.annotations | fromJson }}
    {{ toJson $key }}: {{ toJson $text }}
    {{- end }}
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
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
  template: {{- include "drystream.pod" (set $head "pod" $pod) | fromJson | toYaml | nindent 4 }}
{{- end }}
