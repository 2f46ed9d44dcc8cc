{{- if and .Values.preset .Values.config }}
{{- fail "Give `config` or `preset`, not both. `learner.args` changes a preset's settings." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rollcast.name" . }}-files
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
data:
  run.yaml: |
    {{- /* toYaml sorts keys. The learner refuses policies whose order would matter. */}}
    {{- toYaml (.Values.config | default dict) | nindent 4 }}
    {{- if (.Values.config).policies }}
    x-keys-sorted: true
    {{- end }}
  job.sh: |
    {{- .Files.Get "files/job.sh" | trim | nindent 4 }}
  learner_pod.py: |
    {{- .Files.Get "files/learner_pod.py" | trim | nindent 4 }}
