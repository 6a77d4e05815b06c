apiVersion: v1
kind: Namespace
metadata:
  name: paperwake
  labels: {pod-security.kubernetes.io/enforce: restricted}
