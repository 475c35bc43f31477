{{/* Parts of the pod specs of the servers, the load test and folds. */}}

{{- define "hotrow.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "hotrow.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "hotrow.container" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default (printf "%s-%s" .Chart.AppVersion $image.variant) -}}
image: {{ printf "%s:%s" $image.repository $tag | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "hotrow.confinement" . }}
{{- end }}

{{/* Takes a Secret's name. Mount it without a subPath, or pods would miss a new certificate. */}}
{{- define "hotrow.tlsVolume" -}}
- name: tls
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}

{{/* The user's init container, restricted like the server but with writable /models and /tmp. */}}
{{- define "hotrow.initContainer" -}}
{{- $own := deepCopy .Values.model.initContainer }}
{{- $mounts := list (dict "name" "models" "mountPath" "/models") (dict "name" "tmp" "mountPath" "/tmp") }}
{{- $container := include "hotrow.confinement" . | fromYaml | merge (dict "name" "model") }}
{{- $container = mergeOverwrite $container $own }}
{{- $_ := concat $mounts ($own.volumeMounts | default list) | set $container "volumeMounts" }}
{{- toYaml (list $container) }}
{{- end }}
