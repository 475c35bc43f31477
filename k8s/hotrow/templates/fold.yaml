{{- if include "hotrow.fold.enabled" . }}
{{- $fold := .Values.fold }}
{{- $name := include "hotrow.name" . }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-fold
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "hotrow.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $fold.schedule }}
  concurrencyPolicy: Forbid  # A second fold would do no harm, but would take disk and time.
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    metadata:
      labels:
        {{- include "hotrow.fold.selector" . | nindent 8 }}
    spec:
      backoffLimit: 1
      {{- with $fold.deadlineSeconds }}
      activeDeadlineSeconds: {{ int . }}
      {{- end }}
      template:
        metadata:
          labels:
            {{- merge (include "hotrow.fold.selector" . | fromYaml) ($fold.podLabels | default dict) | toYaml | nindent 12 }}
          {{- with $fold.podAnnotations }}
          annotations:
            {{- toYaml . | nindent 12 }}
          {{- end }}
        spec:
          {{- include "hotrow.fold.pod" . | nindent 10 }}
          restartPolicy: Never
          # Each model has a container, so that one model's failure does not hold up the others.
          containers:
            {{- range $index, $model := include "hotrow.fold.models" . | fromYamlArray }}
            - name: {{ include "hotrow.fold.containerName" (dict "index" $index "model" $model) }}
              {{- include "hotrow.container" $ | nindent 14 }}
              args:
                - pack
                - --config=/etc/hotrow/hotrow.yaml
                - {{ printf "--model=%s" $model | quote }}
                - --fold
                {{- if $fold.prune }}
                - --prune
                {{- end }}
              resources:
                {{- $fold.resources | default dict | toYaml | nindent 16 }}
              volumeMounts:
                - {name: config, mountPath: /etc/hotrow, readOnly: true}
                - {name: models, mountPath: /models}
            {{- end }}
          volumes:
            - name: config
              configMap: {name: {{ $name }}}
            - name: models
              {{- /* A source's own readOnly would override the mount. */}}
              {{- range $kind, $source := .Values.model.volume }}
              {{- dict $kind (omit $source "readOnly") | toYaml | nindent 14 }}
              {{- end }}
{{- end }}
