{{- $name := include "hotrow.name" . }}
{{- $tls := .Values.tls }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-load-test
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "hotrow.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  backoffLimit: 0
  # The Job stays for a day because its log is the report. Helm does not delete hooks at uninstall.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "hotrow.selector" . | nindent 8 }}
        app.kubernetes.io/component: load-test
    spec:
      {{- include "hotrow.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: load-test
          {{- include "hotrow.container" . | nindent 10 }}
          args:
            - loadtest
            - --target={{ $name }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}:50051
            {{- if $tls.secretName }}
            - --tls-ca=/tls/ca.crt
            - --tls-name={{ include "hotrow.peerName" . }}
            {{- end }}
            {{- if eq $tls.clientAuth "required" }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range .Values.loadTest.args }}
            - {{ quote . }}
            {{- end }}
          resources:
            {{- toYaml .Values.loadTest.resources | nindent 12 }}
      {{- if $tls.secretName }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        {{- include "hotrow.tlsVolume" (.Values.loadTest.tlsSecretName | default $tls.secretName) | nindent 8 }}
      {{- end }}
