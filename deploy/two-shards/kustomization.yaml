# The second shard stands by until `paperwake reshard 2`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: paperwake
resources: [../base, shard-1]
