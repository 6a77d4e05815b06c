apiVersion: apps/v1
kind: Deployment
metadata:
  name: graph-walk
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: graph-walk}
  template:
    metadata:
      labels: {app.kubernetes.io/name: graph-walk}
    spec:
      containers:
        - name: paperwake
          args: [serve, graph-walk]
          ports: [{name: grpc, containerPort: 7711}]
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
  name: graph-walk
spec:
  clusterIP: None  # gRPC clients spread their calls over the pods themselves
  selector: {app.kubernetes.io/name: graph-walk}
  ports: [{name: grpc, port: 7711}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graph-walk
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: graph-walk}
