"""gRPC clients, which route each call to the shard that owns its user."""
