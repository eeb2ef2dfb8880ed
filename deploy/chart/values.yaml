image:
  repository: sluice
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The name of a Secret whose key `secret` is the fleet's secret. Without it, the chart makes one.
existingSecret: ""
# The name of a Secret whose key `token` is the live page's read-only token. Without it, the chart
# makes one, unless existingSecret is set: the page then takes only the fleet's secret.
existingTokenSecret: ""

# The table [policy] of docs/cli.md, as in {protect: short-notice}.
policy: {}

rbac:
  # Lets workers read pods and nodes. Without that, their only notice from Kubernetes is SIGTERM.
  create: true
  # Lets workers list the events of the namespace `default`, where Karpenter reports interruptions.
  karpenterEvents: false

coordinator:
  journal:
    size: 1Gi
    # The default is the cluster's.
    storageClassName: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 3
  # The most that one worker's objects may take, in Mi or Gi.
  memory: 4Gi
  # What its pod gets beyond that. The default is an eighth of `memory`, and 128Mi.
  extraMemory: ""
  # A request. There is no limit, which would slow a drain.
  cpu: 500m
  terminationGracePeriodSeconds: 120
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
