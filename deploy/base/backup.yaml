# One file for each day of the week, so seven are kept.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app.kubernetes.io/name: backup}
        spec:
          securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: paperwake
              command: [sh, -c, 'exec paperwake backup "$(date +%a).backup"']
              workingDir: /backups
              env:
                - name: REDIS_PASSWORD
                  valueFrom: {secretKeyRef: {name: paperwake, key: REDIS_PASSWORD}}
                - name: PAPERWAKE_REDIS_URL
                  value: redis://:$(REDIS_PASSWORD)@redis:6379
              volumeMounts: [{name: backups, mountPath: /backups}]
          volumes: [{name: backups, persistentVolumeClaim: {claimName: backups}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
