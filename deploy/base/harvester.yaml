apiVersion: apps/v1
kind: Deployment
metadata:
  name: harvester
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: harvester}
  template:
    metadata:
      labels: {app.kubernetes.io/name: harvester}
    spec:
      containers:
        - name: paperwake
          args: [serve, harvester]
          env:
            - name: PAPERWAKE_API_KEY
              valueFrom: {secretKeyRef: {name: paperwake, key: PAPERWAKE_API_KEY}}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {cpu: "1", memory: 2Gi}
