"""Redis streams: consumer groups, log replicas, the transactional outbox and dead letters."""
