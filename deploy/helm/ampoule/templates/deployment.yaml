{{- $policy := "--policy=/etc/ampoule/policy/policy.toml" }}
{{- $resources := deepCopy .Values.resources }}
{{- with .Values.kvmResource }}
{{- $resources = merge $resources (dict "limits" (dict . 1)) }}
{{- end }}
{{- if not (or .Values.sync .Values.tools) }}
{{- fail "set `sync` for the policy's catalogues, or list the tool images to pull in `tools`" }}
{{- end }}
{{- if not (or .Values.tokenSecret .Values.callers) }}
{{- fail "name the secret that holds the bearer tokens, in `tokenSecret`, or give `callers` with an issuer" }}
{{- end }}
{{- if and .Values.callers .Values.allowHosts }}
{{- fail "with `callers`, give each caller its hosts in that file, and leave `allowHosts` empty" }}
{{- end }}
{{- $secrets := dict "tokens" .Values.tokenSecret "tls" .Values.tlsSecret "audit" .Values.auditKeySecret }}
{{- $scheme := ternary "HTTPS" "HTTP" (ne .Values.tlsSecret "") }}
{{- $env := prepend .Values.extraEnv (dict "name" "DOCKER_CONFIG" "value" "/etc/ampoule/registry") }}
{{- if .Values.auditKeySecret }}
{{- $env = append $env (dict "name" "AMPOULE_AUDIT_KEY" "value" "/etc/ampoule/audit/audit.key") }}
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
      nodeSelector: {{ merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") | toJson }}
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
            {{- if .Values.tokenSecret }}
            - --token-file=/etc/ampoule/tokens/tokens
            {{- end }}
            {{- if .Values.callers }}
            - --callers=/etc/ampoule/policy/callers.toml
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/ampoule/tls/tls.crt
            - --tls-key=/etc/ampoule/tls/tls.key
            {{- end }}
            {{- if .Values.filesClaim }}
            - --output-dir=/var/lib/ampoule-files
            - {{ include "ampoule.argument" (print "--keep-files=" .Values.keepFiles) }}
            {{- end }}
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
          env: {{ toJson $env }}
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
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The Service sends calls here for a moment after the pod is told to stop.
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            - { name: policy, mountPath: /etc/ampoule/policy, readOnly: true }
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $name }}, mountPath: /etc/ampoule/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- if .Values.serviceAccountCallers }}
            - { name: cluster, mountPath: /etc/ampoule/cluster, readOnly: true }
            {{- end }}
            {{- if .Values.filesClaim }}
            - { name: files, mountPath: /var/lib/ampoule-files }
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
            {{- if and .Values.sync .Values.registrySecret }}
            - { name: registry, mountPath: /etc/ampoule/registry, readOnly: true }
            {{- end }}
            - { name: home, mountPath: /var/lib/ampoule }
            - { name: cache, mountPath: /var/cache/ampoule }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: policy, configMap: { name: {{ .Release.Name | quote }} } }
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - { name: {{ $name }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
        {{- end }}
        {{- if .Values.serviceAccountCallers }}
        - name: cluster
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
        {{- end }}
        {{- with .Values.filesClaim }}
        - { name: files, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- with .Values.registrySecret }}
        - name: registry
          secret:
            secretName: {{ quote . }}
            items: [{ key: .dockerconfigjson, path: config.json }]
        {{- end }}
        - { name: home, emptyDir: {} }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: { medium: Memory } }
