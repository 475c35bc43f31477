{{- if include "hotrow.bucket.enabled" . }}
{{- $bucket := .Values.model.bucket }}

{{- if not (and $bucket.image $bucket.intervalSeconds) }}
  {{- fail "model.bucket lacks its defaults; upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}

{{- /* A pattern in the schema would put the URL, and so any password in it, in the message. */}}
{{- if not (regexMatch `^(s3|gs|az)://[A-Za-z0-9][A-Za-z0-9._-]*(/[^@?\p{Cc}]*)?$` $bucket.url) }}
  {{- fail "model.bucket.url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, with no credentials or query" }}
{{- end }}

{{- if .Values.model.initContainer }}
  {{- fail "model.bucket and model.initContainer would both fill /models; set only one" }}
{{- end }}

{{- range $kind, $_ := .Values.model.volume }}
  {{- if not (has $kind (list "emptyDir" "ephemeral")) }}
    {{- fail (printf "with model.bucket each pod needs its own copy, so model.volume must be emptyDir or ephemeral, not %s" $kind) }}
  {{- end }}
{{- end }}

{{- if and .Values.networkPolicy.enabled (kindIs "slice" .Values.model.egress) (not .Values.model.egress) }}
  {{- fail "model.egress is empty, so the pods could not reach model.bucket; add a rule such as {ports: [{port: 443}]}" }}
{{- end }}

{{- if and $bucket.maxLagSeconds (le (float64 $bucket.maxLagSeconds) (float64 $bucket.intervalSeconds)) }}
  {{- fail "model.bucket.maxLagSeconds must be more than intervalSeconds, or 0" }}
{{- end }}

{{- range concat ($bucket.env | default list) (((.Values.fold).bucket).env | default list) }}
  {{- if and .value (regexMatch `(_KEY|SECRET|PASSWORD|TOKEN|SAS_URL|CONNECTION_STRING|ACCOUNT_CREDENTIALS)$` (toString .name)) }}
    {{- fail (printf "whoever can read the pods could read the value of %s; put it in a Secret, and use envFrom or valueFrom" .name) }}
  {{- end }}
{{- end }}

{{- with $copied := int $bucket.versions }}
  {{- range $.Values.config.models }}
    {{- $versions := .versions | default dict }}
    {{- if le $copied (int ($versions.keep | default 2)) }}
      {{- fail (printf "model.bucket.versions must be more than the versions.keep of %s, or a version would be removed while it is served" .name) }}
    {{- end }}
    {{- if ne (toString ($versions.default | default "latest")) "latest" }}
      {{- fail (printf "model.bucket.versions could remove the versions.default of %s; set it to 0" .name) }}
    {{- end }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hotrow.name" . | printf "%s-sync" | toJson }}
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "hotrow.labels" . | nindent 4 }}
data:
  hotrow-sync: |
    {{- .Files.Get "files/hotrow-sync" | nindent 4 }}
{{- end }}
