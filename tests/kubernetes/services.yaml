# KubeRay's operator, under its own role, and a Redis with a password.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kuberay-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kuberay-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kuberay-operator}
subjects: [{kind: ServiceAccount, name: kuberay-operator, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata:
  name: kuberay-operator
  namespace: default
  labels: {app.kubernetes.io/component: kuberay-operator}
spec:
  serviceAccountName: kuberay-operator
  containers:
    - {name: operator, image: localhost/kuberay:v1.7.0, args: [--enable-leader-election=false]}
---
apiVersion: v1
kind: Pod
metadata: {name: redis, namespace: default, labels: {app: redis}}
spec:
  containers:
    - {name: redis, image: localhost/redis:7, command: [redis-server, --requirepass, the-password]}
---
apiVersion: v1
kind: Service
metadata: {name: redis, namespace: default}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: v1
kind: Namespace
metadata: {name: llm}
---
apiVersion: v1
kind: Secret
metadata: {name: redis, namespace: llm}
stringData: {password: the-password}
---
apiVersion: v1
kind: Secret
metadata: {name: ray-token, namespace: llm}
stringData: {auth_token: the-token}
