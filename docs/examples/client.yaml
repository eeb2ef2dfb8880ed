# A client of the chart's release `sluice`. Name your own image. See docs/kubernetes.md.
apiVersion: v1
kind: Pod
metadata: {name: sluice-client}
spec:
  containers:
    - name: client
      image: sluice:0.2.0
      command: [sleep, infinity]  # then: kubectl exec sluice-client -- sluice put ...
      env:
        - {name: SLUICE_COORDINATOR, value: sluice-coordinator}
        - {name: SLUICE_SECRET_FILE, value: /run/secrets/sluice/secret}
      volumeMounts: [{name: secret, mountPath: /run/secrets/sluice}]
  volumes: [{name: secret, secret: {secretName: sluice-secret}}]
