# Spot-aware workers under the Dask operator. It needs rbac.yaml, and an image with Dask and Sluice.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata: {name: spot}
spec:
  worker:
    replicas: 3
    spec:
      serviceAccountName: sluice-notices
      terminationGracePeriodSeconds: 120
      containers:
        - name: worker
          image: dask-with-sluice
          # Without the address, Dask would take --spot-aware for it.
          args: [dask, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME),
                 --preload, sluice.dask, --spot-aware]
          resources:
            requests: {cpu: "1"}
            limits: {memory: 4Gi}
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dask-with-sluice
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 2
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: spot, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
