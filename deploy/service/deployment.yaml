apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  minReadySeconds: 10  # so that a new pod is in DNS before an old one goes
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35  # the batch in hand may take 25
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/part-of: paperwake}}
          matchLabelKeys: [app.kubernetes.io/name]
      containers:
        - name: paperwake
          image: paperwake
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: paperwake, key: REDIS_PASSWORD}}
            - name: PAPERWAKE_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379
            - name: PAPERWAKE_SECRET
              valueFrom: {secretKeyRef: {name: paperwake, key: PAPERWAKE_SECRET}}
            - name: PAPERWAKE_FORMER_SECRET
              valueFrom:
                secretKeyRef: {name: paperwake, key: PAPERWAKE_FORMER_SECRET, optional: true}
          ports: [{name: ops, containerPort: 9100}]
          startupProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {sizeLimit: 1Gi}}]
