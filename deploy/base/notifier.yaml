apiVersion: apps/v1
kind: Deployment
metadata:
  name: notifier
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: notifier}
  template:
    metadata:
      labels: {app.kubernetes.io/name: notifier}
    spec:
      containers:
        - name: paperwake
          args: [serve, notifier]
          ports: [{name: grpc, containerPort: 7714}]
          env:
            - name: PAPERWAKE_SMTP_URL
              valueFrom: {secretKeyRef: {name: paperwake, key: PAPERWAKE_SMTP_URL}}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: notifier
spec:
  clusterIP: None  # gRPC clients spread their calls over the pods themselves
  selector: {app.kubernetes.io/name: notifier}
  ports: [{name: grpc, port: 7714}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: notifier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: notifier}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: notifier
spec:
  scaleTargetRef: {name: notifier}
  minReplicaCount: 2  # never 0: it also answers calls, and has work outside the stream
  maxReplicaCount: 4
  triggers:
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata:
        address: redis.paperwake.svc:6379
        stream: "{log}:alerts"
        consumerGroup: notifier
        lagCount: "5000"
        activationLagCount: "0"
