{{/* Short enough for the suffixes, and for the hash in a StatefulSet's labels. */}}
{{- define "baton.name" -}}
{{- if contains "baton" .Release.Name -}}
{{ .Release.Name | trunc 44 | trimSuffix "-" }}
{{- else -}}
{{ .Release.Name | trunc 38 | trimSuffix "-" }}-baton
{{- end -}}
{{- end -}}

{{- define "baton.labels" -}}
app.kubernetes.io/name: baton
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "baton.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests:
    storage: {{ int .sizeGi }}Gi
{{- end -}}

{{/* As TOML, which writes these values as JSON does. toToml would make whole numbers floats. */}}
{{- define "baton.models" -}}
{{- range $name, $settings := .Values.models }}
[models.{{ toJson $name }}]
{{- range $key, $value := $settings }}
{{ toJson $key }} = {{ ternary (toJson (toJson $value)) (toJson $value) (kindIs "map" $value) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The two below take (list $ role), where role is .Values.head or .Values.workers. */}}

{{/* What both kinds of pod have. It ends inside `volumes`. */}}
{{- define "baton.pod" -}}
{{- $ := first . -}}
{{- $role := last . -}}
automountServiceAccountToken: false
{{- /* A Service named baton would set BATON_PORT. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add $.Values.drainSeconds $.Values.flushSeconds }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
{{- with $role.gpu.runtimeClass }}
runtimeClassName: {{ . | quote }}
{{- end }}
nodeSelector: {{ toJson $role.nodeSelector }}
tolerations: {{ toJson $role.tolerations }}
affinity:
{{- if $role.affinity }} {{ toJson $role.affinity }}
{{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "baton.labels" $ | nindent 14 }}
{{- end }}
volumes:
  - name: key
    secret:
      secretName: {{ $.Values.clusterKey.existingSecret | default (include "baton.name" $) | quote }}
      defaultMode: 288 # 0440
  - name: tmp
    emptyDir: {}
  {{- if not $role.cache.persistent }}
  - name: cache
    emptyDir:
      sizeLimit: {{ int $role.cache.sizeGi }}Gi
  {{- end }}
  {{- range $role.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* What both kinds of container have. It ends inside `env`. */}}
{{- define "baton.container" -}}
{{- $ := first . -}}
{{- $role := last . -}}
{{- $resources := deepCopy $role.resources -}}
{{- if $role.gpu.count -}}
{{- $resources = merge $resources (dict "limits" (dict $role.gpu.resource $role.gpu.count)) -}}
{{- end -}}
image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
resources: {{ toJson $resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
volumeMounts:
  - {name: key, mountPath: /etc/baton, readOnly: true}
  - {name: cache, mountPath: /cache}
  - {name: tmp, mountPath: /tmp}
  {{- if and $role.kvStore $role.kvStore.sizeGi }}
  - {name: kv, mountPath: /kv}
  {{- end }}
  {{- if and $role.kvStore $.Values.models }}
  - {name: models-config, mountPath: /etc/baton-models, readOnly: true}
  {{- end }}
  {{- range $role.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
env:
  - {name: BATON_CLUSTER_KEY, value: /etc/baton/cluster.key}
  - {name: BATON_DRAIN_TIMEOUT, value: "{{ int $.Values.drainSeconds }}"}
  {{- range $role.env }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}
