apiVersion: apps/v1
kind: Deployment
metadata:
  name: classifier
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: classifier}
  template:
    metadata:
      labels: {app.kubernetes.io/name: classifier}
    spec:
      containers:
        - name: paperwake
          args: [serve, classifier]
          ports: [{name: grpc, containerPort: 7710}]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: classifier
spec:
  clusterIP: None  # gRPC clients spread their calls over the pods themselves
  selector: {app.kubernetes.io/name: classifier}
  ports: [{name: grpc, port: 7710}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: classifier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: classifier}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: classifier
spec:
  scaleTargetRef: {name: classifier}
  minReplicaCount: 1  # never 0: it also answers calls, and has work outside the stream
  maxReplicaCount: 8
  triggers:
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata:
        address: redis.paperwake.svc:6379
        stream: "{log}:papers"
        consumerGroup: classifier
        lagCount: "1000"
        activationLagCount: "0"
