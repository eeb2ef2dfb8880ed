{{- $labels := include "sluice.labels" (list . "coordinator") }}
{{- $tokenSecret := include "sluice.tokenSecretName" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  # The HTTP port is left out, because it is not encrypted.
  ports:
    - {name: control, port: 7420, targetPort: control}
---
# Unlike a Deployment, a StatefulSet starts no second coordinator while the first is terminating.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-coordinator
  # With the default policy, an upgrade cannot replace a pod that never became ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "sluice.pod" (list . .Values.coordinator) | nindent 6 }}
        {{- with $tokenSecret }}
        - name: page-token
          secret:
            secretName: {{ quote . }}
            items: [{key: token, path: token}]
            defaultMode: 0440
        {{- end }}
      containers:
        - name: coordinator
          {{- include "sluice.container" . | nindent 10 }}
          args:
            - coordinator
            - --listen=0.0.0.0:7420
            - --http=0.0.0.0:7480
            - --state-dir=/var/lib/sluice/journal
          env:
            - {name: SLUICE_SECRET_FILE, value: /run/secrets/sluice/secret}
            {{- /* An older image ignores the variable, where it would refuse the flag. */}}
            {{- if $tokenSecret }}
            - {name: SLUICE_HTTP_TOKEN_FILE, value: /run/secrets/sluice-page/token}
            {{- end }}
            {{- /* YAML reads a bare off as false. */}}
            {{- range $key, $value := .Values.policy }}
            - {name: SLUICE_{{ upper $key }}, value: {{ $value | default "off" | quote }}}
            {{- end }}
            {{- range .Values.coordinator.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: control, containerPort: 7420}
            - {name: http, containerPort: 7480}
          # There is no readiness probe: with one coordinator, it could only prolong an outage.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.coordinator.resources }}
          volumeMounts:
            - {name: secret, mountPath: /run/secrets/sluice, readOnly: true}
            - {name: journal, mountPath: /var/lib/sluice}
            {{- if $tokenSecret }}
            - {name: page-token, mountPath: /run/secrets/sluice-page, readOnly: true}
            {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.journal.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.coordinator.journal.size }}
