# A single server has no disruption budget, which could only block a node's drain. The services
# wait while it moves.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2-alpine
          # From standard input, since anyone can read a command line. maxmemory leaves room for
          # the fork that rewrites the append-only file.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              bind 0.0.0.0
              requirepass ${REDISCLI_AUTH:?}
              appendonly yes
              appendfsync always
              maxmemory 3gb
              maxmemory-policy noeviction
              save ""
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: paperwake, key: REDIS_PASSWORD}}
          ports: [{name: redis, containerPort: 6379}]
          livenessProbe:
            tcpSocket: {port: redis}  # it listens while it is still loading
            failureThreshold: 6
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli -h 127.0.0.1 ping | grep -q PONG"]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {cpu: "2", memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}  # change PAPERWAKE_REDIS_DISK_SIZE with it
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef: [{parameter: password, name: paperwake, key: REDIS_PASSWORD}]
