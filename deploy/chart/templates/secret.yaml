{{- if not .Values.existingSecret }}
{{- $name := include "sluice.secretName" . }}
{{- /* With a new secret, an upgrade would cut the old workers off from the new ones. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
# Where lookup sees no cluster, as in `helm template`, a new secret is refused and not applied.
immutable: true
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $installed }}
{{- end }}
