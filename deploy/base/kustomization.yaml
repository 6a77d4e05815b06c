# The whole system, with one shard. docs/deploying.md says what to give it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: paperwake
resources:
  - namespace.yaml
  - network.yaml
  - redis.yaml
  - gateway.yaml
  - harvester.yaml
  - classifier.yaml
  - shard-0
  - notifier.yaml
  - portal.yaml
  - trainer.yaml
  - train.yaml
  - backup.yaml
components: [../service]
patches: [{path: job.yaml, target: {kind: CronJob}}]
labels: [{pairs: {app.kubernetes.io/part-of: paperwake}, includeTemplates: true}]
configMapGenerator:
  - name: settings
    literals:
      - PAPERWAKE_URL=http://gateway:7701
      - PAPERWAKE_GRAPH_WALK=graph-walk-{shard}:7711
      - PAPERWAKE_PROFILER=profiler-{shard}:7712
      - PAPERWAKE_RANKER=ranker-{shard}:7713
      - PAPERWAKE_NOTIFIER=notifier:7714
      - PAPERWAKE_REDIS_DISK_SIZE=18GiB  # the claim in redis.yaml, less file system overhead
      - PAPERWAKE_RETRAIN_DAYS=0  # the CronJob keeps the schedule
      - FORWARDED_ALLOW_IPS=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
