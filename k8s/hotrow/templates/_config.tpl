{{/* hotrow's config file: .Values.config, plus the keys that must match the rest of the chart. */}}
{{- define "hotrow.config" -}}
{{- $config := deepCopy .Values.config }}
{{- /* Helm reads YAML 1.1, in which an unquoted `off` means false. */}}
{{- range $key := list "slow_request_log" "max_connection_age" }}
  {{- if eq (get $config $key | toString) "false" }}
    {{- $_ := set $config $key "off" }}
  {{- end }}
{{- end -}}
listen: 0.0.0.0:50051
health_listen: 0.0.0.0:50052
metrics_listen: 0.0.0.0:9464
drain_delay: {{ int .Values.drain.delaySeconds }}s
drain_timeout: {{ int .Values.drain.timeoutSeconds }}s
{{- if gt (int .Values.shards) 1 }}
shards:
  {{- /* The final dot keeps the resolver from trying each search domain first. */}}
  {{- range $shard := until (int .Values.shards) }}
  {{- $name := include "hotrow.shard.name" (dict "root" $ "shard" $shard) }}
  - dns:///{{ $name }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}.:50051
  {{- end }}
{{- end }}
{{- if .Values.tls.secretName }}
tls:
  certificate: /tls/tls.crt
  key: /tls/tls.key
  ca: /tls/ca.crt
  client_auth: {{ .Values.tls.clientAuth }}
  peer_name: {{ include "hotrow.peerName" . | quote }}
{{- end }}
{{ toYaml $config }}
{{- end }}

{{/* A checksum of the config keys whose change must replace the pods. */}}
{{- define "hotrow.config.checksum" -}}
{{- $config := include "hotrow.config" . }}
{{- if .Values.reloadModels }}
  {{- $config = omit (fromYaml $config) "models" "default_model" "log_level" | toYaml }}
{{- end }}
{{- sha256sum $config }}
{{- end }}
