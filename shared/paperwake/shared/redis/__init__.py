"""The Redis client, key names, and the data structures built on them."""
