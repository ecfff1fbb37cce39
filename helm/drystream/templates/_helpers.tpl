{{/* KubeRay adds suffixes of its own, and allows 47 characters. */}}
{{- define "drystream.name" -}}
{{- ternary .Release.Name (printf "%s-drystream" .Release.Name) (contains "drystream" .Release.Name) | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{/* KubeRay's, which it switches from the old cluster to the new one. */}}
{{- define "drystream.service" -}}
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

{{/* The RayService as the release has it now. It is empty at an install, and without a cluster to look at. */}}
{{- define "drystream.running" -}}
{{- lookup "ray.io/v1" "RayService" .Release.Namespace (include "drystream.name" .) | dig "spec" dict | toJson -}}
{{- end }}
