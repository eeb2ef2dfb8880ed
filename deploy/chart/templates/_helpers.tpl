{{/* The labels of a component. It takes (list ROOT COMPONENT). */}}
{{- define "sluice.labels" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sluice.secretName" -}}
{{ .Values.existingSecret | default (printf "%s-secret" .Release.Name) }}
{{- end }}

{{/*
The Secret with the page's token, or nothing. A user who brings the fleet's Secret may render the
chart without a cluster, where a token that the chart made would be another each time.
*/}}
{{- define "sluice.tokenSecretName" -}}
{{- if .Values.existingTokenSecret -}}
{{ .Values.existingTokenSecret }}
{{- else if not .Values.existingSecret -}}
{{ .Release.Name }}-page-token
{{- end -}}
{{- end }}

{{/* What the specs of both pods share. It takes (list ROOT VALUES_OF_THE_COMPONENT). */}}
{{- define "sluice.pod" -}}
{{- $root := first . -}}
# A Service named sluice would set variables that look like settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
{{ pick (last .) "nodeSelector" "tolerations" "affinity" | toYaml }}
volumes:
  - name: secret
    secret:
      secretName: {{ include "sluice.secretName" $root }}
      items: [{key: secret, path: secret}]
      defaultMode: 0440
{{- end }}

{{/* What both containers share. */}}
{{- define "sluice.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "sluice.clientEnv" -}}
- {name: SLUICE_COORDINATOR, value: "{{ .Release.Name }}-coordinator:7420"}
- {name: SLUICE_SECRET_FILE, value: /run/secrets/sluice/secret}
{{- end }}

{{- define "sluice.mebibytes" -}}
{{ mul (regexFind "[0-9]+" .) (contains "Gi" . | ternary 1024 1) }}
{{- end }}

{{/* A worker's objects, and its program, buffers and index. */}}
{{- define "sluice.workerPodMemory" -}}
{{- $objects := include "sluice.mebibytes" .Values.worker.memory -}}
{{- $extra := .Values.worker.extraMemory | default (printf "%dMi" (add (div $objects 8) 128)) -}}
{{ add $objects (include "sluice.mebibytes" $extra) }}Mi
{{- end }}
