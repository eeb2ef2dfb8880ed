{{- /* The token has a Secret of its own, so that those who may read it need not see the fleet's. */}}
{{- if not (or .Values.existingSecret .Values.existingTokenSecret) }}
{{- $name := include "sluice.tokenSecretName" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  # The coordinator still mounts it after an upgrade that names it as existingTokenSecret.
  annotations: {helm.sh/resource-policy: keep}
# Where lookup sees no cluster, as in `helm template`, a new token is refused and not applied.
immutable: true
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $installed }}
{{- end }}
