{{- $name := include "rollcast.name" . }}
{{- $learner := .Values.learner }}
{{- $s3 := .Values.storage.s3 }}
{{- $resources := deepCopy ($learner.resources | default dict) }}
{{- if $learner.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $learner.gpus)) }}
{{- end }}
{{- $pods := include "rollcast.learnerPods" . | int }}
{{- $ranks := include "rollcast.ranksPerPod" . | int }}
{{- $several := gt (mul $pods $ranks) 1 }}
{{- if and $learner.gpus (gt $ranks (int $learner.gpus)) }}
{{- fail "Each rank needs a GPU of its own. Lower learner.processes, or raise learner.gpus." }}
{{- end }}
{{- if and (gt $pods 1) (semverCompare "<1.31.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "Several learner.pods need Kubernetes 1.31, for a Job's successPolicy." }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-learner
  labels:
    {{- include "rollcast.labels" . | nindent 4 }}
spec:
  {{- if gt $pods 1 }}
  completionMode: Indexed
  completions: {{ $pods }}
  parallelism: {{ $pods }}
  # Only the first pod knows when the run is finished.
  successPolicy:
    rules:
      - succeededIndexes: "0"
  # When one pod fails, all do.
  {{- end }}
  backoffLimit: {{ mul $learner.retries $pods }}
  {{- include "rollcast.failurePolicy" . | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "rollcast.learnerSelector" . | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- if gt $pods 1 }}
      subdomain: {{ $name }}-ranks
      {{- end }}
      terminationGracePeriodSeconds: {{ $learner.terminationGracePeriodSeconds }}
      {{- include "rollcast.pod" (list . $learner) | nindent 6 }}
      containers:
        - name: learner
          image: {{ required "Set learner.image to where you pushed it." $learner.image | quote }}
          command:
            - python
            - /etc/rollcast/learner_pod.py
            {{- if $several }}
            - torchrun
            - --nproc-per-node={{ $ranks }}
            {{- if gt $pods 1 }}
            - --nnodes={{ $pods }}
            # Fixed, so that rank 0 is in the pod that the Service selects.
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --rdzv-endpoint={{ $name }}-learner-0.{{ $name }}-ranks:29500
            # Longer than the startup probe, so that waiting for a node counts as no failure.
            - --rdzv-conf=timeout=1800
            {{- else }}
            # The ranks meet in a file and on loopback.
            - --rdzv-backend=c10d
            - --rdzv-conf=store_type=file
            - --rdzv-endpoint=/tmp/rendezvous
            - --local-addr=127.0.0.1
            {{- end }}
            - --no-python
            {{- end }}
            - learner
          args:
            - {{ .Values.preset | default "/etc/rollcast/run.yaml" | quote }}
            - --host=0.0.0.0
            - --port=50051
            - --metrics-port=9464
            - {{ printf "--run-dir=%s" ($s3.url | default (printf "/runs/%s" $name)) | quote }}
            - --resume
            {{- if $learner.gpus }}
            - --device=cuda
            {{- end }}
            {{- range $learner.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "rollcast.container" (list . $learner) | nindent 10 }}
            {{- if gt $pods 1 }}
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            {{- else if $several }}
            - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
            {{- end }}
          {{- with $s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            {{- range until $ranks }}
            - {name: {{ include "rollcast.grpcPort" . }}, containerPort: {{ add 50051 . }}}
            {{- end }}
            - {name: metrics, containerPort: 9464}
          # It answers once it has the run: after a lease has run out and a checkpoint is fetched.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 450
          readinessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 10
          # Patient, because a kill costs the training since the last checkpoint.
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          resources:
            {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /etc/rollcast, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- if $several }}
            - {name: shared-memory, mountPath: /dev/shm}
            {{- end }}
            {{- if not $s3.url }}
            - {name: runs, mountPath: /runs}
            {{- end }}
      volumes:
        - name: files
          configMap: {name: {{ $name }}-files}
        - name: scratch
          emptyDir: {}
        {{- if $several }}
        # NCCL needs more than a container's 64 MB.
        - name: shared-memory
          emptyDir: {medium: Memory}
        {{- end }}
        {{- if not $s3.url }}
        - name: runs
          persistentVolumeClaim:
            claimName: {{ .Values.storage.existingClaim | default (printf "%s-runs" $name) | quote }}
        {{- end }}
