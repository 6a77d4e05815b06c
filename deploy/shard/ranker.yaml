apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ranker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ranker}
    spec:
      containers:
        - name: paperwake
          args: [serve, ranker]
          ports: [{name: grpc, containerPort: 7713}]
          env:
            - name: PAPERWAKE_SHARD
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['paperwake/shard']"}}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ranker
spec:
  clusterIP: None  # gRPC clients spread their calls over the pods themselves
  selector: {app.kubernetes.io/name: ranker}
  ports: [{name: grpc, port: 7713}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ranker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ranker}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ranker
spec:
  scaleTargetRef: {name: ranker}
  minReplicaCount: 2  # never 0: it also answers calls, and has work outside the stream
  maxReplicaCount: 6
  triggers:
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata:
        address: redis.paperwake.svc:6379
        stream: "{log}:changes"
        consumerGroup: ranker
        lagCount: "5000"
        activationLagCount: "0"
