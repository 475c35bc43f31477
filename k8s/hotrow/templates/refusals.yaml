{{- /* This file renders nothing. It rejects values with which the release could not work.
Those of model.bucket are in bucket.yaml. */}}
{{- $name := include "hotrow.name" . }}

{{- if not .Values.config.models }}
  {{- fail "set config.models, as in [{name: ranker, checkpoint: /models/model.safetensors}]" }}
{{- end }}

{{- $hasBucket := include "hotrow.bucket.enabled" . }}
{{- if not (or .Values.model.volume .Values.model.initContainer $hasBucket) }}
  {{- fail "set model.volume or model.initContainer, or model.bucket.url, to say what is at /models" }}
{{- end }}

{{- /* toJson leaves these characters as they are, and YAML does not allow them or changes them. */}}
{{- with regexFind `.{0,40}[\x{7f}-\x{9f}\x{fffe}\x{ffff}]` (toJson .Values) }}
  {{- fail (printf "a value has a control character, at the end of %q" .) }}
{{- end }}

{{- include "hotrow.config.refuseRewritten" (dict "path" "config" "value" .Values.config) }}
{{- with (.Values.fold).models }}
  {{- include "hotrow.config.refuseRewritten" (dict "path" "fold.models" "value" . "isName" true) }}
{{- end }}

{{- $reserved := dict
      "listen" "its port is 50051"
      "health_listen" "its port is 50052"
      "metrics_listen" "its port is 9464"
      "drain_delay" "use drain.delaySeconds"
      "drain_timeout" "use drain.timeoutSeconds"
      "shards" "use shards"
      "tls" "use tls" }}
{{- range $key, $advice := $reserved }}
  {{- if hasKey $.Values.config $key }}
    {{- fail (printf "the chart sets config.%s; %s" $key $advice) }}
  {{- end }}
{{- end }}

{{- if and (eq .Values.tls.clientAuth "required") (not .Values.tls.secretName) }}
  {{- fail "tls.clientAuth is required, but without tls.secretName there is no TLS" }}
{{- end }}

{{- /* A pod's revision label is limited to 63 characters: -shard-999 takes 10, and a hash 11. */}}
{{- if gt (len $name) 42 }}
  {{- fail (printf "the name %s is longer than 42 characters; set nameOverride" $name) }}
{{- end }}

{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- $shards := toString (int .Values.shards) }}
{{- $before := dig "metadata" "annotations" "hotrow/shards" $shards $installed }}
{{- if and (ne $before $shards) (not .Values.reshardInPlace) }}
  {{- fail (printf "going from %s to %s shards in place fails lookups until every pod is replaced; install a second release, or set reshardInPlace" $before $shards) }}
{{- end }}

{{- if and (include "hotrow.fold.enabled" .) (not $hasBucket) }}
  {{- $volume := .Values.model.volume | default dict }}
  {{- $kind := keys $volume | first | default "emptyDir" }}
  {{- $advice := "fold.schedule needs model.bucket, or a model.volume that the servers share and a job can write to" }}
  {{- if has $kind (list "emptyDir" "ephemeral" "gitRepo") }}
    {{- fail (printf "%s, but with %s each pod has its own copy" $advice $kind) }}
  {{- end }}
  {{- if has $kind (list "configMap" "downwardAPI" "image" "projected" "secret") }}
    {{- fail (printf "%s, but %s volumes are read-only" $advice $kind) }}
  {{- end }}
  {{- with dig "persistentVolumeClaim" "claimName" "" $volume }}
    {{- $modes := lookup "v1" "PersistentVolumeClaim" $.Release.Namespace . | dig "spec" "accessModes" list }}
    {{- if and $modes (not (or (has "ReadWriteMany" $modes) (has "ReadWriteOnce" $modes))) }}
      {{- fail (printf "%s, but the claim %s is %s" $advice . (join " and " $modes)) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if include "hotrow.fold.enabled" . }}
  {{- $checkpoints := dict }}
  {{- range .Values.config.models }}
    {{- $_ := set $checkpoints (toString .name) (.checkpoint | default "") }}
  {{- end }}
  {{- range $model := include "hotrow.fold.models" . | fromJsonArray }}
    {{- if not (hasKey $checkpoints $model) }}
      {{- fail (printf "fold.models names %s, which is not in config.models" $model) }}
    {{- end }}
    {{- if has (get $checkpoints $model | ext) (list ".safetensors" ".json" ".npy") }}
      {{- fail (printf "the checkpoint of %s is a file, so it cannot be folded; set fold.models to the models that have a folder of versions" $model) }}
    {{- end }}
  {{- end }}
{{- end }}
