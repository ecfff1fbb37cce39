{{/* KubeRay adds suffixes of its own, and allows 47 characters. */}}
{{- define "drystream.name" -}}
{{- ternary .Release.Name (printf "%s-drystream" .Release.Name) (contains "drystream" .Release.Name) | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{/* The one that clients use. */}}
{{- define "drystream.service" -}}
{{- if (.Values.cpuService).enabled -}}
{{- printf "%s-cpu-svc" (include "drystream.name" .) -}}
{{- else -}}
{{- include "drystream.serveService" . -}}
{{- end -}}
{{- end }}

{{/* KubeRay's, which it switches from the old cluster to the new one. */}}
{{- define "drystream.serveService" -}}
{{- dig "serveService" "metadata" "name" (printf "%s-serve-svc" (include "drystream.name" .)) .Values.rayService -}}
{{- end }}

{{- define "drystream.metricsSelector" -}}
{{- printf "namespace=%q,drystream_release=%q" .Release.Namespace .Release.Name -}}
{{- end }}

{{- define "drystream.labels" -}}
app.kubernetes.io/name: drystream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* No version in it: any change to a Ray pod replaces the whole cluster. */}}
{{- define "drystream.rayPodLabels" -}}
drystream/release: {{ .Release.Name | quote }}
{{- end }}

{{- define "drystream.image" -}}
{{- $device := include "drystream.device" . -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default (printf "%s-%s" .Chart.AppVersion $device)) -}}
{{- end }}

{{- define "drystream.container" -}}
image: {{ include "drystream.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ toJson .Values.securityContext }}
{{- end }}

{{- define "drystream.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- end }}

{{- define "drystream.cacheVolume" -}}
{{ merge (dict "name" "cache") (.Values.cacheVolume | default (dict "emptyDir" dict)) | toJson }}
{{- end }}

{{/* The image sends every cache to /cache. These three cover an image of your own too. */}}
{{- define "drystream.env" -}}
- {name: HF_HOME, value: /cache/huggingface}
- {name: VLLM_CACHE_ROOT, value: /cache/vllm}
- {name: TRITON_CACHE_DIR, value: /cache/triton}
{{- range $variable, $secret := dict "HF_TOKEN" .Values.secrets.hubToken "DRYSTREAM_API_KEY" .Values.secrets.apiKey }}
{{- if $secret.name }}
- name: {{ $variable }}
  valueFrom:
    secretKeyRef: {{ toJson $secret }}
{{- end }}
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}
