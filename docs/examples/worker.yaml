# A spot-aware worker without the chart. It needs rbac.yaml, a coordinator, and its secret.
# The worker learns its grace period from the API. The pod's memory must exceed --memory.
apiVersion: v1
kind: Pod
metadata:
  name: sluice-worker
spec:
  serviceAccountName: sluice-notices
  terminationGracePeriodSeconds: 120
  restartPolicy: OnFailure
  containers:
    - name: worker
      image: your-image-with-sluice
      command: [sluice, worker, --spot-aware, --memory, 4GiB, --listen, "0.0.0.0:7421"]
      resources: {requests: {memory: 5Gi}, limits: {memory: 5Gi}}
      env:
        - {name: SLUICE_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: SLUICE_COORDINATOR, value: "sluice-coordinator:7420"}
        - {name: SLUICE_SECRET_FILE, value: /etc/sluice/secret}
      volumeMounts:
        - {name: secret, mountPath: /etc/sluice, readOnly: true}
  volumes:
    - {name: secret, secret: {secretName: sluice-secret}}
