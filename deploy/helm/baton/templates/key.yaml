{{- if not .Values.clusterKey.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "baton.name" . }}
  labels: {{- include "baton.labels" . | nindent 4 }}
data:
  cluster.key: {{ required "run `baton key cluster.key` and add --set-file clusterKey.file=cluster.key, or set clusterKey.existingSecret" .Values.clusterKey.file | b64enc }}
{{- end }}
