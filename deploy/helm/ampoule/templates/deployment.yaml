{{- $policy := "--policy=/etc/ampoule/policy/policy.toml" }}
{{- $resources := deepCopy .Values.resources }}
{{- with .Values.kvmResource }}
{{- $resources = merge $resources (dict "limits" (dict . 1)) }}
{{- end }}
{{- if not (or .Values.sync .Values.tools) }}
{{- fail "set `sync` for the policy's catalogues, or list the tool images to pull in `tools`" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "ampoule.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "ampoule.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ampoule.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      hostUsers: false
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.timeoutSeconds 15 }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.registrySecret }}
      imagePullSecrets: [{ name: {{ quote . }} }]
      {{- end }}
      # No fsGroup: it would make the host's key writable by the group, and so unusable.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        {{- with .Values.revocations }}
        - name: revocations
          args: [{{ $policy }}, trust, update, --, {{ include "ampoule.argument" . }}]
          {{- include "ampoule.initContainer" $ | nindent 10 }}
        {{- end }}
        {{- if .Values.sync }}
        - name: sync
          args: [{{ $policy }}, sync]
          {{- include "ampoule.initContainer" $ | nindent 10 }}
        {{- end }}
        {{- range $index, $address := .Values.tools }}
        - name: pull-{{ $index }}
          args: [{{ $policy }}, pull, {{ if $.Values.plainHttp }}--plain-http, {{ end }}--, {{ include "ampoule.argument" $address }}]
          {{- include "ampoule.initContainer" $ | nindent 10 }}
        {{- end }}
      containers:
        - name: ampoule
          image: {{ required "name the runtime's container image, in `image`" .Values.image | quote }}
          args:
            - {{ $policy }}
            - serve
            - --listen=0.0.0.0:8437
            - --token-file=/etc/ampoule/tokens/tokens
            - --call-log=-
            - --concurrency={{ .Values.concurrency }}
            - --timeout={{ .Values.timeoutSeconds }}s
            - --drain={{ .Values.timeoutSeconds }}s
            {{- with .Values.revocations }}
            - {{ include "ampoule.argument" (print "--revocations=" .) }}
            {{- end }}
            {{- with .Values.sync }}
            - {{ include "ampoule.argument" (print "--sync=" .) }}
            {{- end }}
            {{- range .Values.allowHosts }}
            - {{ include "ampoule.argument" (print "--allow-host=" .) }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ include "ampoule.argument" . }}
            {{- end }}
          env: {{ prepend .Values.extraEnv (dict "name" "DOCKER_CONFIG" "value" "/etc/ampoule/registry") | toJson }}
          ports:
            - { name: http, containerPort: 8437 }
          resources: {{ toJson $resources }}
          securityContext:
            {{- include "ampoule.unprivileged" . | nindent 12 }}
            # Linux lets the jail mount a /proc of its own only where no part of this one is hidden.
            procMount: Unmasked
            seccompProfile: {{ toJson .Values.seccompProfile }}
            {{- with .Values.appArmorProfile }}
            appArmorProfile: {{ toJson . }}
            {{- end }}
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The Service sends calls here for a moment after the pod is told to stop.
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            - { name: policy, mountPath: /etc/ampoule/policy, readOnly: true }
            - { name: tokens, mountPath: /etc/ampoule/tokens, readOnly: true }
            {{- if and .Values.sync .Values.registrySecret }}
            - { name: registry, mountPath: /etc/ampoule/registry, readOnly: true }
            {{- end }}
            - { name: home, mountPath: /var/lib/ampoule }
            - { name: cache, mountPath: /var/cache/ampoule }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: policy, configMap: { name: {{ .Release.Name | quote }} } }
        - name: tokens
          secret:
            secretName: {{ required "name the secret that holds the bearer tokens, in `tokenSecret`" .Values.tokenSecret | quote }}
        {{- with .Values.registrySecret }}
        - name: registry
          secret:
            secretName: {{ quote . }}
            items: [{ key: .dockerconfigjson, path: config.json }]
        {{- end }}
        - { name: home, emptyDir: {} }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: { medium: Memory } }
