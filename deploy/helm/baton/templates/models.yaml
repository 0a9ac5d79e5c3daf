{{- if .Values.models }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "baton.name" . }}-models
  labels: {{- include "baton.labels" . | nindent 4 }}
data:
  baton.toml: {{ include "baton.models" . | quote }}
{{- end }}
