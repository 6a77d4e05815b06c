# Asks the trainer to train, waits, and fails if the fit does.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: train
spec:
  schedule: "0 3 * * 0"
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app.kubernetes.io/name: train}
        spec:
          containers:
            - name: paperwake
              args: [train]
              envFrom: [{configMapRef: {name: settings}}]
              env:
                - name: PAPERWAKE_API_KEY
                  valueFrom: {secretKeyRef: {name: paperwake, key: PAPERWAKE_API_KEY}}
