"""The ranking algorithms, which serving and training both import. No Redis, gRPC or HTTP."""
