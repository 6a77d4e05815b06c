# One shard's services. Whoever uses this gives them a suffix and the label paperwake/shard.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [graph-walk.yaml, profiler.yaml, ranker.yaml]
configurations: [references.yaml]
