{{- if not (or .Values.storage.s3.url .Values.storage.existingClaim) }}
{{- $mode := .Values.storage.accessMode | default "ReadWriteOnce" }}
{{- if and (gt (include "rollcast.learnerPods" . | int) 1) (ne $mode "ReadWriteMany") }}
{{- fail "All learner.pods mount the volume. Set storage.accessMode=ReadWriteMany, or give storage.s3.url or storage.existingClaim." }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "rollcast.name" . }}-runs
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
  annotations:
    # Uninstalling must not delete what was trained.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $mode }}]
  {{- with .Values.storage.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size }}
{{- end }}
