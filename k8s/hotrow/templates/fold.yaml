{{- if include "hotrow.fold.enabled" . }}
{{- $fold := .Values.fold }}
{{- $name := include "hotrow.name" . }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ printf "%s-fold" $name | toJson }}
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "hotrow.labels" . | nindent 4 }}
spec:
  schedule: {{ toJson $fold.schedule }}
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
          labels: {{ merge (include "hotrow.fold.selector" . | fromYaml) ($fold.podLabels | default dict) | toJson }}
          {{- with $fold.podAnnotations }}
          annotations: {{ toJson . }}
          {{- end }}
        spec:
          {{- include "hotrow.fold.pod" . | nindent 10 }}
          restartPolicy: Never
          {{- if include "hotrow.bucket.enabled" . }}
          {{- $sync := dict "root" $ "bucket" (include "hotrow.bucket.ofFold" . | fromJson) }}
          initContainers:
            - {{ include "hotrow.bucket.container" (merge (dict "action" "pull") $sync) | indent 14 | trim }}
            {{- range $index, $model := include "hotrow.fold.models" . | fromJsonArray }}
            - {{ include "hotrow.fold.container" (dict "root" $ "index" $index "model" $model) | indent 14 | trim }}
              # One model's failure must not hold up the others, so it is left for `result` to report.
              command: [sh, -c, 'hotrow "$@" || echo "failed: hotrow $*" >>/models/.failed', sh]
            {{- end }}
            - {{ include "hotrow.bucket.container" (merge (dict "action" "push") $sync) | indent 14 | trim }}
          containers:
            - name: result
              {{- include "hotrow.container" $ | nindent 14 }}
              command: [sh, -c, '! cat /models/.failed 2>/dev/null']
              resources: {{ $fold.resources | default dict | toJson }}
              volumeMounts:
                - {name: models, mountPath: /models, readOnly: true}
          volumes:
            {{- include "hotrow.bucket.volumes" $sync | nindent 12 }}
          {{- else }}
          # Each model has a container, so that one model's failure does not hold up the others.
          containers:
            {{- range $index, $model := include "hotrow.fold.models" . | fromJsonArray }}
            - {{ include "hotrow.fold.container" (dict "root" $ "index" $index "model" $model) | indent 14 | trim }}
            {{- end }}
          volumes:
          {{- end }}
            - name: config
              configMap: {name: {{ toJson $name }}}
            - name: models
              {{- /* A source's own readOnly would override the mount. */}}
              {{- range $kind, $source := .Values.model.volume | default (dict "emptyDir" dict) }}
              {{- dict $kind (omit $source "readOnly") | include "hotrow.entries" | nindent 14 }}
              {{- end }}
{{- end }}
