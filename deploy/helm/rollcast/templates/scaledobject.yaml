{{- if .Values.autoscaling.enabled }}
{{- if not .Values.serviceMonitor.enabled }}
{{- fail "Autoscaling reads the learner's metrics, so it needs serviceMonitor.enabled." }}
{{- end }}
{{- if eq (toString .Values.actors.processes) "auto" }}
{{- fail "Autoscaling counts the actors in a pod, so give actors.processes as a number." }}
{{- end }}
{{- $name := include "rollcast.name" . }}
{{- $learner := printf "{namespace=%q, service=\"%s-learner\"}" .Release.Namespace $name }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-actors
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $name }}-actors
  # With no learner the query is empty, so the actors end two minutes after the run does.
  minReplicaCount: 0
  cooldownPeriod: 120
  maxReplicaCount: {{ .Values.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Set autoscaling.prometheusUrl." .Values.autoscaling.prometheusUrl | quote }}
        # Until it has enough actors to measure, a learner gives no figure, and gets one more.
        query: {{ printf "max(rollcast_wanted_actors%s or rollcast_actors%s + 1)" $learner $learner | quote }}
        threshold: {{ quote .Values.actors.processes }}
{{- end }}
