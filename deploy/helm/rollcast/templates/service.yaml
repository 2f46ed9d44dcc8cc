{{- $spread := gt (include "rollcast.learnerPods" . | int) 1 }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rollcast.name" . }}-learner
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "rollcast.learnerSelector" . | nindent 4 }}
    {{- if $spread }}
    # Rank 0 serves the metrics, and sends actors on to the other ranks.
    batch.kubernetes.io/job-completion-index: "0"
    {{- end }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if $spread }}
---
# Gives the first pod a name, by which the others find it before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rollcast.name" . }}-ranks
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "rollcast.learnerSelector" . | nindent 4 }}
{{- end }}
