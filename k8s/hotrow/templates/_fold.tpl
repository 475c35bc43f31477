{{/* Parts of the CronJob that folds deltas. */}}

{{/* `helm upgrade --reuse-values` leaves `fold` unset in a release that is older than the value. */}}
{{- define "hotrow.fold.enabled" -}}
{{ if (.Values.fold).schedule }}true{{ end }}
{{- end }}

{{/* The names of the models to fold, as a JSON list. */}}
{{- define "hotrow.fold.models" -}}
{{- $all := list }}
{{- range .Values.config.models }}
  {{- $all = append $all .name }}
{{- end }}
{{- .Values.fold.models | default $all | toJson }}
{{- end }}

{{/* Takes (dict "index" N "model" NAME). A model's name can be any text, but a container's cannot. */}}
{{- define "hotrow.fold.containerName" -}}
{{- $words := regexReplaceAll "[^a-z0-9]+" (lower .model) "-" }}
{{- printf "fold-%d-%s" .index $words | trunc 63 | trimAll "-" }}
{{- end }}

{{/* Takes (dict "root" $ "index" N "model" NAME). */}}
{{- define "hotrow.fold.container" -}}
{{- $fold := .root.Values.fold -}}
name: {{ include "hotrow.fold.containerName" . }}
{{ include "hotrow.container" .root }}
args:
  - pack
  - --config=/etc/hotrow/hotrow.yaml
  - {{ printf "--model=%s" .model | include "hotrow.arg" }}
  - --fold
  {{- if $fold.prune }}
  - --prune
  {{- end }}
resources: {{ $fold.resources | default dict | toJson }}
volumeMounts:
  - {name: config, mountPath: /etc/hotrow, readOnly: true}
  - {name: models, mountPath: /models}
{{- end }}

{{/* What every pod of the release has, with the settings under `fold` on top. */}}
{{- define "hotrow.fold.pod" -}}
{{- $fold := .Values.fold }}
{{- $pod := include "hotrow.pod" . | fromYaml }}
{{- $security := $pod.securityContext | default dict }}
{{- range $key, $value := $fold.podSecurityContext }}
  {{- $_ := set $security $key $value }}
{{- end }}
{{- $_ := set $pod "securityContext" $security }}
{{- range $key := list "serviceAccountName" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
  {{- with get $fold $key }}
    {{- $_ := set $pod $key . }}
  {{- end }}
{{- end }}
{{- include "hotrow.entries" $pod }}
{{- end }}
