# Policies add up. This one closes every pod but for DNS and the calls within the system.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: within
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: &system [{podSelector: {matchLabels: {app.kubernetes.io/part-of: paperwake}}}]
      ports: &calls [{port: 6379}, {port: 7701}, {port: 7710, endPort: 7714}]
  egress:
    - to: *system
      ports: *calls
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: visitors
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [portal, gateway]}]
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {paperwake/ingress: "true"}}}]
      ports: [{port: 7700}, {port: 7701}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: monitoring
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 9100}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keda
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: redis}}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}}]
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sources
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: harvester}}
  policyTypes: [Egress]
  egress:
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
      ports: [{port: 80}, {port: 443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mail
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: notifier}}
  policyTypes: [Egress]
  egress:
    # On 443, `paperwake doctor` tries the public address.
    - ports: [{port: 25}, {port: 465}, {port: 587}, {port: 443}]
