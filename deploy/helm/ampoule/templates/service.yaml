apiVersion: v1
kind: Service
{{ include "ampoule.metadata" . }}
spec:
  selector: {{- include "ampoule.labels" . | nindent 4 }}
  ports:
    - { name: http, port: 8437, targetPort: http{{ if .Values.tlsSecret }}, appProtocol: https{{ end }} }
