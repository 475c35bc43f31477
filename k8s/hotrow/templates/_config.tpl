{{/* hotrow's config file: .Values.config, plus the keys that must match the rest of the chart. */}}
{{- define "hotrow.config" -}}
{{- $config := deepCopy .Values.config }}
{{- include "hotrow.config.restoreOff" (list $config "slow_request_log" "max_connection_age") }}
{{- range $config.models }}
  {{- include "hotrow.config.restoreOff" (list .versions "max_lag") }}
{{- end -}}
listen: 0.0.0.0:50051
health_listen: 0.0.0.0:50052
metrics_listen: 0.0.0.0:9464
drain_delay: {{ include "hotrow.drainDelay" . }}s
drain_timeout: {{ int .Values.drain.timeoutSeconds }}s
{{- if gt (int .Values.shards) 1 }}
shards:
  {{- /* The final dot keeps the resolver from trying each search domain first. */}}
  {{- range $shard := until (int .Values.shards) }}
  {{- $name := include "hotrow.shard.name" (dict "root" $ "shard" $shard) }}
  - {{ include "hotrow.hostname" (dict "root" $ "service" $name) | printf "dns:///%s.:50051" | toJson }}
  {{- end }}
{{- end }}
{{- if .Values.tls.secretName }}
tls:
  certificate: /tls/tls.crt
  key: /tls/tls.key
  ca: /tls/ca.crt
  client_auth: {{ .Values.tls.clientAuth }}
  peer_name: {{ include "hotrow.peerName" . | toJson }}
{{- end }}
{{ toYaml $config }}
{{- end }}

{{/* Takes a list of a map and its keys that may be `off`, which Helm's YAML 1.1 reads as false. */}}
{{- define "hotrow.config.restoreOff" -}}
{{- $map := first . }}
{{- range $key := rest . }}
  {{- if and (kindIs "map" $map) (eq (get $map $key | toJson) "false") }}
    {{- $_ := set $map $key "off" }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Refuses a value that Helm may have changed as it read it, and that hotrow would take as it now is.
Helm reads y and no as booleans, 010 as 8 and 1e3 as 1000, and keeps only 53 bits of a number. It
takes (dict "path" PATH "value" VALUE "isName" BOOL), and checks all that the value holds.
*/}}
{{- define "hotrow.config.refuseRewritten" -}}
{{- $nameKeys := list "checkpoint" "default_model" "dense" "features" "id_tensor" "ignore" "name" "state_file" "tensor" }}
{{- if kindIs "map" .value }}
  {{- range $key, $value := .value }}
    {{- /* A null leaves an optional key unset. */}}
    {{- if or (eq $key "name") (not (kindIs "invalid" $value)) }}
      {{- include "hotrow.config.refuseRewritten" (dict "path" (printf "%s.%s" $.path $key) "value" $value "isName" (has $key $nameKeys)) }}
    {{- end }}
  {{- end }}
{{- else if kindIs "slice" .value }}
  {{- range $index, $value := .value }}
    {{- include "hotrow.config.refuseRewritten" (dict "path" (printf "%s[%d]" $.path $index) "value" $value "isName" $.isName) }}
  {{- end }}
{{- else if kindIs "string" .value }}
  {{- if regexMatch `[\p{Cc}\p{Zl}\p{Zp}]` .value }}
    {{- fail (printf "%s is %s, which is not one line of printable text" .path (toJson .value)) }}
  {{- end }}
  {{- if regexMatch `\s- \{?\s*\w+: ` .value }}
    {{- fail (printf "%s is %s, which has swallowed the next entry; look for an unclosed quote" .path (toJson .value)) }}
  {{- end }}
{{- else if .isName }}
  {{- fail (printf "%s must be text, but Helm read it as %s; quote it, or use --set-string" .path (toJson .value)) }}
{{- else if and (kindIs "float64" .value) (ge .value 9007199254740992.0) }}
  {{- fail (printf "%s is too large for Helm to read exactly; quote it, or use --set-string" .path) }}
{{- end }}
{{- end }}

{{/* A checksum of the config keys whose change must replace the pods. */}}
{{- define "hotrow.config.checksum" -}}
{{- $config := include "hotrow.config" . }}
{{- if .Values.reloadModels }}
  {{- $config = omit (fromYaml $config) "models" "default_model" "log_level" | toYaml }}
{{- end }}
{{- sha256sum $config }}
{{- end }}

{{/*
The seconds for which a stopping pod keeps serving. The clients of a headless Service hear of a new
pod only when it is ready and their DNS cache has expired, which may be after the next one has been
told to stop.
*/}}
{{- define "hotrow.drainDelay" -}}
{{- add .Values.drain.delaySeconds (ternary .Values.dnsCacheSeconds 0 .Values.service.headless) -}}
{{- end }}
