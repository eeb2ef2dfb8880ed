{{- $account := printf "%s-worker" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
{{- if .Values.rbac.create }}
{{- /* These names must be unique beyond the release's namespace. */}}
{{- $name := printf "sluice:%s:%s" .Release.Namespace .Release.Name }}
{{- $grants := list
  (dict "kind" "Role" "namespace" .Release.Namespace "resource" "pods" "verbs" (list "get" "watch"))
  (dict "kind" "ClusterRole" "resource" "nodes" "verbs" (list "get" "watch")) }}
{{- if .Values.rbac.karpenterEvents }}
{{- $grants = append $grants
  (dict "kind" "Role" "namespace" "default" "resource" "events" "verbs" (list "list")) }}
{{- end }}
{{- range $grants }}
{{- $metadata := set (pick . "namespace") "name" (printf "%s:%s" $name .resource) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [{{ .resource }}]
    verbs: {{ toJson .verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
