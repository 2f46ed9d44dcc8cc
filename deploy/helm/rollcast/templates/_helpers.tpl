{{/* Short enough for the suffixes, since a Job's name is also a label's value. */}}
{{- define "rollcast.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These hold no version, because a Job's pod template cannot change in an upgrade. */}}
{{- define "rollcast.selector" -}}
app.kubernetes.io/name: rollcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rollcast.learnerSelector" -}}
{{ include "rollcast.selector" . }}
app.kubernetes.io/component: learner
{{- end }}

{{- define "rollcast.actorSelector" -}}
{{ include "rollcast.selector" . }}
app.kubernetes.io/component: actor
{{- end }}

{{- define "rollcast.labels" -}}
{{ include "rollcast.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "rollcast.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "rollcast.name" .)) }}
{{- end }}

{{- define "rollcast.learnerPods" -}}
{{ max 1 .Values.learner.pods }}
{{- end }}

{{- define "rollcast.ranksPerPod" -}}
{{ max 1 (.Values.learner.processes | default .Values.learner.gpus) }}
{{- end }}

{{/* The name of a local rank's port. */}}
{{- define "rollcast.grpcPort" -}}
grpc{{ if . }}-{{ . }}{{ end }}
{{- end }}

{{- define "rollcast.failurePolicy" -}}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions:
        - {type: DisruptionTarget, status: "True"}
    # Stopped by SIGTERM: see job.sh and learner_pod.py.
    - action: Ignore
      onExitCodes: {operator: In, values: [143]}
    # Bad usage, which another try would not mend.
    - action: FailJob
      onExitCodes: {operator: In, values: [2]}
# A new learner must not start while the old one still holds the run.
podReplacementPolicy: Failed
{{- end }}

{{/* What the pods of both roles share. Takes the chart's context and the role's values. */}}
{{- define "rollcast.pod" -}}
{{- $ := index . 0 }}{{ $role := index . 1 -}}
# Otherwise a Service named `rollcast` sets ROLLCAST_PORT, which is read as a flag.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- $optional := pick $role "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
{{- range $key, $value := set $optional "imagePullSecrets" $.Values.imagePullSecrets }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* What their containers share. The same arguments. */}}
{{- define "rollcast.container" -}}
{{- $ := index . 0 }}{{ $role := index . 1 -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: ROLLCAST_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ include "rollcast.tokenSecret" $ | quote }}, key: token}
  # Caches need a place that can be written.
  - {name: HOME, value: /tmp}
  {{- with $role.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
