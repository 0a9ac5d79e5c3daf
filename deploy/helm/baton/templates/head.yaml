{{- $name := include "baton.name" . }}
{{- $store := .Values.head.kvStore }}
{{- if and (ne .Values.service.type "ClusterIP") (not .Values.apiKeySecret) }}
{{- fail "a service that is reached from outside the cluster needs apiKeySecret" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "baton.labels" . | nindent 4 }}
    app.kubernetes.io/component: head
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
{{- if .Values.head.cache.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-head
  labels: {{- include "baton.labels" . | nindent 4 }}
spec: {{- include "baton.claim" .Values.head.cache | nindent 2 }}
{{- end }}
{{- if and $store.sizeGi $store.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-kv
  labels: {{- include "baton.labels" . | nindent 4 }}
spec: {{- include "baton.claim" $store | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-head
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  # A worker serves one head.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "baton.labels" . | nindent 6 }}
      app.kubernetes.io/component: head
  template:
    metadata:
      labels: {{- include "baton.labels" . | nindent 8 }}
        app.kubernetes.io/component: head
      annotations:
        checksum/key: {{ sha256sum .Values.clusterKey.file | quote }}
        checksum/models: {{ include "baton.models" . | sha256sum | quote }}
    spec:
      {{- include "baton.pod" (list . .Values.head) | nindent 6 }}
        {{- if .Values.head.cache.persistent }}
        - name: cache
          persistentVolumeClaim:
            claimName: {{ $name }}-head
        {{- end }}
        {{- if and $store.sizeGi $store.persistent }}
        - name: kv
          persistentVolumeClaim:
            claimName: {{ $name }}-kv
        {{- else if $store.sizeGi }}
        - name: kv
          emptyDir:
            sizeLimit: {{ int $store.sizeGi }}Gi
        {{- end }}
        {{- if .Values.models }}
        - name: models-config
          configMap:
            name: {{ $name }}-models
        {{- end }}
      containers:
        - name: head
          {{- include "baton.container" (list . .Values.head) | nindent 10 }}
            {{- with .Values.apiKeySecret }}
            - name: BATON_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: api-key}
            {{- end }}
            {{- with .Values.huggingFaceSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: token}
            {{- end }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=9337
            - --ctx-size={{ int .Values.contextTokens }}
            {{- if $store.sizeGi }}
            - --kv-store={{ div (mul $store.sizeGi 1024 9) 10 }}MiB
            - --kv-store-dir=/kv/store
            {{- else }}
            - --kv-store=off
            {{- end }}
            {{- if .Values.models }}
            - --config=/etc/baton-models/baton.toml
            {{- end }}
            {{- with .Values.modelsDir }}
            - {{ printf "--models-dir=%s" . | quote }}
            {{- end }}
            - --recovery-wait={{ int .Values.recoveryWaitSeconds }}
            {{- if .Values.workers.replicas }}
            - --workers={{ $name }}-workers:9338
            {{- end }}
            {{- with .Values.model }}
            - {{ printf "--model=%s" . | quote }}
            {{- end }}
            {{- range .Values.head.args }}
            - {{ toString . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9337}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.head.startupSeconds 5 | max 1 }}
          # /health is 503 during a recovery too, when requests should still come in and wait.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.recoveryWaitSeconds 5 | add1 }}
          # Restarting the head would not bring a worker back.
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
