# Running pods follow a change to this, so the Deployment does not carry its checksum.
apiVersion: v1
kind: ConfigMap
{{ include "ampoule.metadata" . }}
data:
  policy.toml: {{ required "give the trust policy, with `--set-file policy=policy.toml`" .Values.policy | toJson }}
  {{- with .Values.callers }}
  callers.toml: {{ toJson . }}
  {{- end }}
  {{- range $name, $text := .Values.policyFiles }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
