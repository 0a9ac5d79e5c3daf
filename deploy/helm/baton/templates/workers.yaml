{{- $name := printf "%s-workers" (include "baton.name" .) }}
# Its name resolves to every worker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "baton.labels" . | nindent 4 }}
    app.kubernetes.io/component: worker
  ports:
    - {name: grpc, port: 9338}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int .Values.workers.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "baton.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: {{- include "baton.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
      annotations:
        checksum/key: {{ sha256sum .Values.clusterKey.file | quote }}
    spec:
      {{- include "baton.pod" (list . .Values.workers) | nindent 6 }}
      containers:
        - name: worker
          {{- include "baton.container" (list . .Values.workers) | nindent 10 }}
          args:
            - worker
            - --listen=0.0.0.0:9338
            - --health-listen=0.0.0.0:9339
            - --cache-size={{ div (mul .Values.workers.cache.sizeGi 1024 9) 10 }}MiB
            {{- range .Values.workers.args }}
            - {{ toString . | quote }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9338}
            - {name: health, containerPort: 9339}
          readinessProbe:
            grpc: {port: 9339}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 9339}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
  {{- if .Values.workers.cache.persistent }}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec: {{- include "baton.claim" .Values.workers.cache | nindent 8 }}
  {{- end }}
---
# Draining nodes takes one worker at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "baton.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
