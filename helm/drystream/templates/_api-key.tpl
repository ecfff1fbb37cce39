{{- define "drystream.generatedKeyName" -}}
{{- printf "%s-api-key" (include "drystream.name" .) -}}
{{- end }}

{{/* Where the API key comes from: secret, config, env, named, generated or nowhere. */}}
{{- define "drystream.keySource" -}}
{{- $variables := concat (.Values.env | default list) (.Values.cpuWorkers.env | default list) | include "drystream.names" | fromJsonArray -}}
{{- $generates := ne (toString .Values.secrets.apiKey.generate) "false" -}}
{{- if .Values.secrets.apiKey.name -}}
secret
{{- else if .Values.config.api_key_sha256 -}}
config
{{- else if has "DRYSTREAM_API_KEY" $variables -}}
env
{{- else if and $generates (contains (include "drystream.generatedKeyName" . | quote) (include "drystream.running" .)) -}}
{{/* Named keys that come later do not lock out its clients. */ -}}
generated
{{- else if kindIs "map" .Values.config.api_keys -}}
named
{{- else -}}
{{ ternary "generated" "nowhere" $generates }}
{{- end -}}
{{- end }}

{{/* The variable with the key, as a JSON list, which is empty if no Secret has one. */}}
{{- define "drystream.keyVariable" -}}
{{- $secrets := dict "secret" (pick .Values.secrets.apiKey "name" "key") -}}
{{- $_ := set $secrets "generated" (dict "name" (include "drystream.generatedKeyName" .) "key" "api-key") -}}
{{- with get $secrets (include "drystream.keySource" .) -}}
[{"name": "DRYSTREAM_API_KEY", "valueFrom": {"secretKeyRef": {{ toJson . }}}}]
{{- else -}}
[]
{{- end -}}
{{- end }}
