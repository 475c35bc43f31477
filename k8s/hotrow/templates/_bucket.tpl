{{/* The containers that run files/hotrow-sync, for a release whose models are in a bucket. */}}

{{/* `helm upgrade --reuse-values` leaves `model.bucket` unset in a release that is older than it. */}}
{{- define "hotrow.bucket.enabled" -}}
{{ if (.Values.model.bucket).url }}true{{ end }}
{{- end }}

{{/* model.bucket with the fold's own credentials, as JSON. */}}
{{- define "hotrow.bucket.ofFold" -}}
{{- $bucket := deepCopy .Values.model.bucket }}
{{- range $key, $value := .Values.fold.bucket }}
  {{- if $value }}
    {{- $_ := set $bucket $key $value }}
  {{- end }}
{{- end }}
{{- toJson $bucket }}
{{- end }}

{{/* Takes (dict "root" $ "bucket" SETTINGS "action" ACTION), where ACTION is hotrow-sync's. */}}
{{- define "hotrow.bucket.container" -}}
{{- $bucket := .bucket }}
{{- $env := list (dict "name" "HOTROW_SYNC_INTERVAL" "value" (toString $bucket.intervalSeconds)) }}
{{- $env = append $env (dict "name" "HOTROW_SYNC_VERSIONS" "value" (toString (int $bucket.versions))) -}}
name: {{ .action }}
image: {{ toJson $bucket.image }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "hotrow.confinement" .root }}
command: [sh, /sync/hotrow-sync]
args: [{{ .action }}, {{ include "hotrow.arg" $bucket.url }}, /models]
env: {{ concat $env ($bucket.env | default list) | toJson }}
{{- with $bucket.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
resources: {{ $bucket.resources | default dict | toJson }}
volumeMounts:
  - {name: sync, mountPath: /sync, readOnly: true}
  - {name: models, mountPath: /models}
  {{- if $bucket.filesSecretName }}
  - {name: credentials, mountPath: /credentials, readOnly: true}
  {{- end }}
{{- end }}

{{/* Takes (dict "root" $ "bucket" SETTINGS). */}}
{{- define "hotrow.bucket.volumes" -}}
- name: sync
  configMap: {name: {{ include "hotrow.name" .root | printf "%s-sync" | toJson }}}
{{- with .bucket.filesSecretName }}
- name: credentials
  secret: {secretName: {{ toJson . }}, defaultMode: 0440}
{{- end }}
{{- end }}
