apiVersion: apps/v1
kind: Deployment
metadata:
  name: profiler
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: profiler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: profiler}
    spec:
      containers:
        - name: paperwake
          args: [serve, profiler]
          ports: [{name: grpc, containerPort: 7712}]
          env:
            - name: PAPERWAKE_SHARD
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['paperwake/shard']"}}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: profiler
spec:
  clusterIP: None  # gRPC clients spread their calls over the pods themselves
  selector: {app.kubernetes.io/name: profiler}
  ports: [{name: grpc, port: 7712}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: profiler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: profiler}
