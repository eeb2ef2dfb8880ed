# A service account that lets a worker watch its Pod and Node for notices. See docs/kubernetes.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sluice-notices}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sluice-notices}
rules: [{apiGroups: [""], resources: [pods], verbs: [get, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sluice-notices}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-notices}
subjects: [{kind: ServiceAccount, name: sluice-notices}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sluice-notices}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sluice-notices}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-notices}
subjects: [{kind: ServiceAccount, name: sluice-notices, namespace: default}]  # your namespace
