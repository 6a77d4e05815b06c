# Prometheus rules for one paperwake. Each gateway reports the system's gauges, hence `max`.
groups:
  - name: paperwake
    rules:
      - alert: PaperwakeUnseen
        expr: absent(paperwake_redis_up)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No gateway is being scraped, so the other rules are blind."}
      - alert: PaperwakeRedisAway
        expr: max(paperwake_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No gateway can read Redis. Run paperwake doctor."}
      - alert: PaperwakeServiceDown
        expr: max by (service) (paperwake_ready_processes) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.service }} is ready."}
      - alert: PaperwakeStreamStalled
        expr: >-
          max by (group) (min_over_time(paperwake_stream_lag[10m])) > 0
          and max by (group) (changes(paperwake_stream_position[10m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The group {{ $labels.group }} has work and finishes none."}
      - alert: PaperwakeStreamBehind
        expr: max by (group) (paperwake_stream_lag) > 10000
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The group {{ $labels.group }} is far behind. Add replicas."}
      - alert: PaperwakeFeedsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(paperwake_feed_latency_seconds_bucket[15m]))) > 300
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "New papers take over five minutes to reach feeds."}
      - alert: PaperwakeInstantMailSlow
        # It may wait an hour for the gap between two mails.
        expr: histogram_quantile(0.5, sum by (le) (rate(paperwake_mail_latency_seconds_bucket{cadence="instant"}[1h]))) > 7200
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "Instant mail takes over two hours."}
      - alert: PaperwakeMailFailing
        expr: >-
          max(min_over_time(paperwake_outbox_mails[30m])) > 0
          and sum(increase(paperwake_mails_total{outcome="deferred"}[2h])) > 0
          and sum(increase(paperwake_mails_total{outcome="sent"}[30m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Mail waits and none is taken. Run paperwake mail test."}
      - alert: PaperwakeMailHeld
        expr: max(paperwake_mail_held) == 1
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "Alerts are held after a restore. Run paperwake mail resume."}
      - alert: PaperwakeDeadLetters
        expr: max(paperwake_dead_letters) > 0
        labels: {severity: warning}
        annotations: {summary: "Events were set aside. Run paperwake dead-letters."}
      - alert: PaperwakeModelOld
        expr: time() - (max(paperwake_model_trained_timestamp_seconds) > 0) > 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "Nothing has been trained for 30 days. Run paperwake train."}
      - alert: PaperwakeRedisNearlyFull
        expr: max by (server) (paperwake_redis_used_bytes / (paperwake_redis_limit_bytes > 0)) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Redis uses over 80% of its memory. Pushes stop at 90% of maxmemory."}
      - alert: PaperwakeDiskNearlyFull
        # A rewrite of the append-only file needs room for a second copy.
        expr: min(paperwake_redis_disk_free_bytes) < max(paperwake_redis_file_bytes) + 2 ^ 30
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Redis's disk has little free space. Pushes stop before it is full."}
      - alert: PaperwakeRedisCannotWrite
        expr: min(paperwake_redis_can_write) == 0
        labels: {severity: critical}
        annotations: {summary: "Redis cannot write its append-only file. Make room on its disk."}
      - alert: PaperwakeBackupOld
        expr: time() - max(paperwake_backup_timestamp_seconds) > 2 * 86400 and max(paperwake_papers) > 0
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "There is no recent backup. Run paperwake backup."}
      - alert: PaperwakeSourceSilent
        expr: max(paperwake_silent_sources) + max(paperwake_silent_harvesters) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A library or a harvester has gone silent. paperwake status names it."}
