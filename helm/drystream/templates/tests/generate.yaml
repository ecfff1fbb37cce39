apiVersion: v1
kind: Pod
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
  {{- include "drystream.pod" . | nindent 2 }}
  restartPolicy: Never
  automountServiceAccountToken: false
  activeDeadlineSeconds: 1800
  nodeSelector: {{ toJson .Values.head.nodeSelector }}
  tolerations: {{ toJson .Values.head.tolerations }}
  containers:
    - name: generate
      {{- include "drystream.container" . | nindent 6 }}
      env: {{- include "drystream.env" . | nindent 8 }}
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
