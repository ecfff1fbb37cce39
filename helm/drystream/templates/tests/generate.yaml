{{- define "drystream.testPod" -}}
metadata:
  name: {{ include "drystream.name" . }}-test
  labels:
    {{- include "drystream.labels" . | nindent 4 }}
    drystream/test: {{ .Release.Name | quote }}
  annotations:
    helm.sh/hook: test
    # Helm does not uninstall hooks, but an earlier one than 4.2 would delete this before it reads the logs.
    helm.sh/hook-delete-policy: before-hook-creation{{ if semverCompare ">=4.2.0-0" .Capabilities.HelmVersion.Version }},hook-succeeded{{ end }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  activeDeadlineSeconds: 1800
  volumes: [{name: cache, emptyDir: {}}] # for extraVolumeMounts
  containers:
    - name: generate
      env: {{ include "drystream.keyVariable" . }}
      resources:
        requests: {cpu: 10m, memory: 128Mi}
        limits: {memory: 128Mi}
      command:
        - python
        - -c
        - |
          import os, sys, time, httpx
          key = {"x-api-key": os.environ.get("DRYSTREAM_API_KEY", "none").strip()}
          server = httpx.Client(base_url=sys.argv[1], headers=key, timeout=None)

          def ask(method, route, **options):
              while True:  # the model may be starting from zero
                  try:
                      reply = server.request(method, route, **options)
                      if reply.status_code not in (429, 503):
                          return reply.raise_for_status().json()
                  except httpx.TransportError as error:
                      print(error, flush=True)
                  time.sleep(10)

          text = "Once upon a time"
          route, body, member = {
              "generation": ("/completion", {"prompt": text, "n_predict": 16, "temperature": 0}, "content"),
              "embedding": ("/v1/embeddings", {"input": text, "dimensions": 4}, "data"),
              "rerank": ("/v1/rerank", {"query": text, "documents": [text]}, "results"),
          }[ask("GET", "/props")["kind"]]
          print(result := str(ask("POST", route, json=body)[member]))
          sys.exit(not result.strip())
        - http://{{ include "drystream.service" . }}:8000
{{- end }}

{{- $head := dict "root" . "group" (include "drystream.headGroup" . | fromJson) }}
{{- $pod := include "drystream.testPod" . | fromYaml }}
{{- with (include "drystream.serviceAccount" $head | fromJson).name }}{{ $_ := set $pod.spec "serviceAccountName" . }}{{ end }}
apiVersion: v1
kind: Pod
{{ include "drystream.pod" (set $head "pod" $pod) | fromJson | toYaml }}
