{{- define "ampoule.labels" -}}
app.kubernetes.io/name: ampoule
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ampoule.metadata" -}}
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "ampoule.labels" . | nindent 4 }}
{{- end }}

{{/* Kubernetes would take $(NAME) in an argument for a variable. */}}
{{- define "ampoule.argument" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- define "ampoule.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}

{{/* What fills the store. It starts no sandbox, so the usual profiles apply. */}}
{{- define "ampoule.initContainer" -}}
image: {{ .Values.image | quote }}
securityContext: {{- include "ampoule.unprivileged" . | nindent 2 }}
resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 1Gi }
env:
  - { name: DOCKER_CONFIG, value: /etc/ampoule/registry }
volumeMounts:
  - { name: policy, mountPath: /etc/ampoule/policy, readOnly: true }
  - { name: home, mountPath: /var/lib/ampoule }
  {{- if .Values.registrySecret }}
  - { name: registry, mountPath: /etc/ampoule/registry, readOnly: true }
  {{- end }}
{{- end }}
