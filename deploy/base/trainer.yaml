# Imports, new taxonomies and rollbacks all wait for a trainer, so one always runs. The CronJob
# `train` only tells it when to train.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainer}
    spec:
      containers:
        - name: paperwake
          args: [serve, trainer]
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "2", memory: 6Gi}
