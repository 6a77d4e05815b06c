apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../shard]
components: [../../service]
nameSuffix: "-1"
labels:
  - {pairs: {paperwake/shard: "1"}, includeSelectors: true}
  - {pairs: {app.kubernetes.io/part-of: paperwake}, includeTemplates: true}
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/consumerGroup, value: ranker-1}
