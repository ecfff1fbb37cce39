{{/*
Takes the root, a group and a pod of ours, and gives the pod with the operator's settings, as JSON.

The settings for all pods lie under the group's own. Maps merge, and lists join.
*/}}
{{- define "drystream.pod" -}}
{{- $values := .root.Values -}}
{{- $pod := .pod -}}
{{- $container := first $pod.spec.containers -}}
{{- $settings := pick $values "podLabels" "podAnnotations" "nodeSelector" "affinity" "priorityClassName" "runtimeClassName" | deepCopy -}}
{{- $own := deepCopy .group -}}
{{- include "drystream.dropNulls" $own -}}
{{- include "drystream.overlay" (list $settings $own) -}}
{{- range $key := list "tolerations" "topologySpreadConstraints" "env" "envFrom" "extraVolumes" "extraVolumeMounts" -}}
  {{- $_ := set $settings $key (concat (get $values $key | default list) (get $own $key | default list) | deepCopy) -}}
{{- end -}}
{{- range list $settings.nodeSelector $settings.affinity $settings.podLabels $settings.podAnnotations -}}
  {{- include "drystream.dropNulls" . -}}
{{- end -}}

{{- range $field, $added := dict "labels" $settings.podLabels "annotations" $settings.podAnnotations -}}
  {{- $_ := set $pod.metadata $field (merge (get $pod.metadata $field | default dict) (include "drystream.texts" $added | fromJson)) -}}
{{- end -}}

{{- $spec := pick $settings "nodeSelector" "affinity" "tolerations" "priorityClassName" "runtimeClassName" -}}
{{- $_ := set $spec "imagePullSecrets" $values.image.pullSecrets -}}
{{- $_ := set $spec "securityContext" $values.podSecurityContext -}}
{{- $_ := set $spec "volumes" (include "drystream.joined" (list "name" $pod.spec.volumes $settings.extraVolumes) | fromJsonArray) -}}
{{- with $pod.metadata.labels | dig "drystream/role" "" -}}
  {{/* A constraint without a selector would count no pod. */}}
  {{- $peers := set (include "drystream.rayPodLabels" $.root | fromYaml) "drystream/role" . -}}
  {{- range $settings.topologySpreadConstraints }}{{ $_ := set . "labelSelector" (.labelSelector | default (dict "matchLabels" $peers)) }}{{ end -}}
  {{- $_ := set $spec "topologySpreadConstraints" (include "drystream.joined" (list "topologyKey whenUnsatisfiable" $settings.topologySpreadConstraints) | fromJsonArray) -}}
{{- end -}}
{{- include "drystream.setUnlessEmpty" (list $pod.spec $spec) -}}
{{- $_ := set $pod.spec "enableServiceLinks" false -}}

{{- $fields := dict "image" (include "drystream.image" .root) "imagePullPolicy" $values.image.pullPolicy "securityContext" $values.securityContext "envFrom" $settings.envFrom -}}
{{/* A variable can refer only to earlier ones, so the operator's keep their order, after those of ours that they leave. */}}
{{- $replaced := include "drystream.names" $settings.env | fromJsonArray -}}
{{- $variables := list -}}
{{- range concat ($container.env | default list) (include "drystream.env" .root | fromYamlArray) -}}
  {{- if not (has .name $replaced) }}{{ $variables = append $variables . }}{{ end -}}
{{- end -}}
{{- $_ := set $fields "env" (include "drystream.joined" (list "name" $variables $settings.env) | fromJsonArray) -}}
{{- $_ := set $fields "volumeMounts" (include "drystream.joined" (list "mountPath" $container.volumeMounts $settings.extraVolumeMounts) | fromJsonArray) -}}
{{- include "drystream.setUnlessEmpty" (list $container $fields) -}}
{{- toJson $pod -}}
{{- end }}

{{/* Takes the fields that identify an entry, and then lists. An entry replaces an earlier one of its identity, in place. */}}
{{- define "drystream.joined" -}}
{{- $fields := first . | splitList " " -}}
{{- $order := list -}}
{{- $latest := dict -}}
{{- range rest . -}}
  {{- range . -}}
    {{- $identity := pick . (first $fields) (last $fields) | toJson -}}
    {{- $order = append $order $identity -}}
    {{- $_ := set $latest $identity . -}}
  {{- end -}}
{{- end -}}
{{- $entries := list -}}
{{- range uniq $order }}{{ $entries = append $entries (get $latest .) }}{{ end -}}
{{- toJson $entries -}}
{{- end }}

{{/* Takes a list, and gives the names of its entries as JSON. */}}
{{- define "drystream.names" -}}
{{- $names := list -}}
{{- range . }}{{ $names = append $names .name }}{{ end -}}
{{- toJson $names -}}
{{- end }}

{{/* Takes a mapping, and gives it with each value as text. `--set` makes a number of 12 and a boolean of true. */}}
{{- define "drystream.texts" -}}
{{- $texts := dict -}}
{{- range $key, $value := . }}{{ $_ := set $texts $key (ternary $value (toJson $value) (kindIs "string" $value)) }}{{ end -}}
{{- toJson $texts -}}
{{- end }}

{{- define "drystream.setUnlessEmpty" -}}
{{- $target := first . -}}
{{- range $key, $value := last . }}{{ if $value }}{{ $_ := set $target $key $value }}{{ end }}{{ end -}}
{{- end }}

{{- define "drystream.cacheVolume" -}}
{{ merge (dict "name" "cache") (.Values.cacheVolume | default (dict "emptyDir" dict)) | toJson }}
{{- end }}

{{/* Not empty if the weights take up the node's own disk, which a pod then has to request. */}}
{{- define "drystream.cachesOnTheNode" -}}
{{- $volume := include "drystream.cacheVolume" . | fromJson -}}
{{- if and (hasKey $volume "emptyDir") (not ($volume.emptyDir).medium) }}true{{ end -}}
{{- end }}

{{/* The image sends every cache to /cache. These three cover an image of your own too. */}}
{{- define "drystream.env" -}}
- {name: HF_HOME, value: /cache/huggingface}
- {name: VLLM_CACHE_ROOT, value: /cache/vllm}
- {name: TRITON_CACHE_DIR, value: /cache/triton}
{{- if .Values.secrets.hubToken.name }}
- {name: HF_TOKEN, valueFrom: {secretKeyRef: {{ toJson .Values.secrets.hubToken }}}}
{{- end }}
{{- end }}

{{/* Takes the root and a group, and gives the account of its pods as JSON: `name`, `create` and `annotations`. */}}
{{- define "drystream.serviceAccount" -}}
{{- $account := .root.Values.serviceAccount | default dict | deepCopy -}}
{{- $name := include "drystream.name" .root -}}
{{- with .group.serviceAccount -}}
  {{- $account = dict "create" (not .name) -}}
  {{- include "drystream.overlay" (list $account .) -}}
  {{- $name = printf "%s-%s" $name (splitList "." $.group.place | last | lower) -}}
{{- end -}}
{{- if $account.create -}}
  {{- $_ := set $account "name" ($account.name | default $name) -}}
{{- else if $account.annotations -}}
  {{- fail "serviceAccount.annotations has no effect unless serviceAccount.create is true" -}}
{{- end -}}
{{- toJson $account -}}
{{- end }}
