{{- /* With a new secret, an upgrade would cut the old workers off from the new ones. */}}
{{- $name := include "sluice.secretName" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $workers := lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-worker" .Release.Name) }}
{{- if dig "spec" "replicas" 0 $workers }}
{{- $nameInUse := (first $workers.spec.template.spec.volumes).secret.secretName }}
{{- $inUse := lookup "v1" "Secret" .Release.Namespace $nameInUse }}
{{- if ne (dig "data" "secret" "" $inUse) (dig "data" "secret" "" $installed) }}
{{- fail (printf "the running workers have the secret in %s, and %s has another, so they could not hand their data on. Copy the secret, or get the data and scale the workers to 0 first" $nameInUse $name) }}
{{- end }}
{{- end }}
{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  # Workers outlive an uninstall by their grace, and can hand their data to a new install.
  annotations: {helm.sh/resource-policy: keep}
# Where lookup sees no cluster, as in `helm template`, a new secret is refused and not applied.
immutable: true
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $installed }}
{{- end }}
