# Sluice under KubeRay. It needs rbac.yaml, and an image with Sluice and Ray 2.57 or later.
# The head's hook enables Sluice, which starts an agent on every node. Keep the three lengths of
# 120 s equal. The hold is off, because KubeRay replaces a pod only when it has gone.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: spot}
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        serviceAccountName: sluice-notices
        containers:
          - name: head
            image: ray-with-sluice
            env: &drain [{name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "120"}]
            resources:
              limits: {cpu: "1", memory: 4Gi}
            lifecycle:
              postStart:
                exec:
                  command:
                    - sh
                    - -c
                    - |
                      until ray health-check 2>/dev/null; do sleep 1; done
                      python -c 'import ray, sluice.ray
                      ray.init("auto")
                      sluice.ray.enable(sigterm_grace="120s", policy=sluice.Policy(hold="none"))'
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      maxReplicas: 10
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: sluice-notices
          terminationGracePeriodSeconds: 120
          containers:
            - name: worker
              image: ray-with-sluice
              env: *drain
              resources:
                limits: {cpu: "1", memory: 4Gi}
