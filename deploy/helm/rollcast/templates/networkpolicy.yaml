{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rollcast.name" . }}-learner
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollcast.learnerSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range include "rollcast.ranksPerPod" . | int | until }}
        - port: {{ include "rollcast.grpcPort" . }}
        {{- end }}
      from:
        - podSelector:
            matchLabels:
              {{- include "rollcast.actorSelector" . | nindent 14 }}
        {{- with .Values.networkPolicy.actorsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- if gt (include "rollcast.learnerPods" . | int) 1 }}
    # torch.distributed takes any free ports, and lets in whoever reaches them.
    - from:
        - podSelector:
            matchLabels:
              {{- include "rollcast.learnerSelector" . | nindent 14 }}
    {{- end }}
    {{- /* A rule with no peers would let everybody in. */}}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports:
        - port: metrics
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
---
# Nothing has a reason to connect to an actor.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rollcast.name" . }}-actors
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollcast.actorSelector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
