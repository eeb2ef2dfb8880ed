{{- $labels := include "sluice.labels" (list . "worker") }}
{{- $limits := dict "memory" (include "sluice.workerPodMemory" .) }}
{{- $resources := dict "limits" $limits "requests" (merge (pick .Values.worker "cpu") $limits) }}
# Unlike a StatefulSet, a Deployment starts the replacement while the leaver still holds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  # An upgrade ends an old worker only after a new one has joined, so its data has room.
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-worker
      terminationGracePeriodSeconds: {{ .Values.worker.terminationGracePeriodSeconds }}
      {{- include "sluice.pod" (list . .Values.worker) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      # A worker that finds no coordinator at its start exits, and the kubelet's back-off could keep
      # a replacement away for longer than the leaver holds.
      initContainers:
        - name: wait-for-coordinator
          {{- include "sluice.container" . | nindent 10 }}
          command: [sh, -c, 'trap exit TERM; until sluice status >/dev/null; do sleep 1; done']
          env:
            {{- include "sluice.clientEnv" . | nindent 12 }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: secret, mountPath: /run/secrets/sluice, readOnly: true}
      containers:
        - name: worker
          {{- include "sluice.container" . | nindent 10 }}
          args:
            - worker
            - --spot-aware
            - --name=$(POD_NAME)
            - --listen=$(POD_IP):7421
            - --memory={{ .Values.worker.memory }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- include "sluice.clientEnv" . | nindent 12 }}
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: data, containerPort: 7421}
          # A worker is ready once it has joined. It has no liveness probe, because a restart would
          # lose its data.
          startupProbe:
            exec:
              command: [sh, -c, 'exec sluice why "$POD_NAME"']
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: secret, mountPath: /run/secrets/sluice, readOnly: true}
