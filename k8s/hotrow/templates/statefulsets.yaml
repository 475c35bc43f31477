{{- $values := .Values }}
{{- $checksums := dict "checksum/config" (include "hotrow.config.checksum" .) }}
{{- $hasBucket := include "hotrow.bucket.enabled" . }}
{{- $sync := dict "root" $ "bucket" $values.model.bucket }}
{{- if $hasBucket }}
  {{- $_ := .Files.Get "files/hotrow-sync" | sha256sum | set $checksums "checksum/sync" }}
{{- end }}
{{- range $shard := until (int $values.shards) }}
{{- $this := dict "root" $ "shard" $shard }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hotrow.shard.metadata" $this | nindent 2 }}
spec:
  serviceName: {{ include "hotrow.shard.name" $this | toJson }}
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  podManagementPolicy: Parallel  # Replicas start together. A rollout still replaces them in turn.
  selector:
    matchLabels:
      {{- include "hotrow.shard.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "hotrow.shard.selector" $this | fromYaml) $values.podLabels | toJson }}
      annotations: {{ merge (deepCopy $checksums) ($values.podAnnotations | default dict) | toJson }}
    spec:
      {{- include "hotrow.pod" $ | nindent 6 }}
      {{- range $key := list "serviceAccountName" "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      # hotrow exits at most 4 seconds after the drain delay and the drain timeout have passed.
      terminationGracePeriodSeconds: {{ add (include "hotrow.drainDelay" $) $values.drain.timeoutSeconds 5 }}
      {{- include "hotrow.shard.spread" $this | nindent 6 }}
      {{- if $values.model.initContainer }}
      initContainers: {{ include "hotrow.initContainer" $ }}
      {{- else if $hasBucket }}
      # The server starts only once it has all that the bucket has.
      initContainers:
        - {{ include "hotrow.bucket.container" (merge (dict "action" "pull") $sync) | indent 10 | trim }}
      {{- end }}
      containers:
        - name: hotrow
          {{- include "hotrow.container" $ | nindent 10 }}
          args:
            - serve
            - --config=/etc/hotrow/hotrow.yaml
            {{- if gt (int $values.shards) 1 }}
            - --shard={{ $shard }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          # gRPC probes do not support TLS, so they use the plaintext health port.
          startupProbe:
            grpc: {port: 50052}
            initialDelaySeconds: {{ int $values.dnsCacheSeconds }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 $values.startupSeconds) 2 }}
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $values.resources }}
          volumeMounts:
            {{- if $values.reloadModels }}
            - {name: config, mountPath: /etc/hotrow, readOnly: true}
            {{- else }}
            # Kubernetes does not update a subPath mount. Without it, a pod that waits for its turn
            # in a rollout would reload the new config, and load the new models beside the old.
            - name: config
              mountPath: /etc/hotrow/hotrow.yaml
              subPath: hotrow.yaml
              readOnly: true
            {{- end }}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: state, mountPath: /state}
            {{- if $values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
        {{- if $hasBucket }}
        - {{ include "hotrow.bucket.container" (merge (dict "action" "follow") $sync) | indent 10 | trim }}
          {{- with $values.model.bucket.maxLagSeconds }}
          readinessProbe:
            exec: {command: [sh, /sync/hotrow-sync, check, /models, {{ int . | quote }}]}
            periodSeconds: 10
            timeoutSeconds: 5
          {{- end }}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "hotrow.name" $ | toJson }}}
        - name: models
          {{- $values.model.volume | default (dict "emptyDir" dict) | include "hotrow.entries" | nindent 10 }}
        {{- if $values.model.initContainer }}
        - {name: tmp, emptyDir: {}}
        {{- else if $hasBucket }}
        {{- include "hotrow.bucket.volumes" $sync | nindent 8 }}
        {{- end }}
        {{- if not $values.warmStart.persistent }}
        - {name: state, emptyDir: {sizeLimit: {{ toJson $values.warmStart.size }}}}
        {{- end }}
        {{- with $values.tls.secretName }}
        {{- include "hotrow.tlsVolume" . | nindent 8 }}
        {{- end }}
  {{- if $values.warmStart.persistent }}
  # Claims are deleted with the release, but kept at a scale-down so that a replica returns warm.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.warmStart.storageClassName }}
        storageClassName: {{ toJson . }}
        {{- end }}
        resources:
          requests: {storage: {{ toJson $values.warmStart.size }}}
  {{- end }}
{{- end }}
