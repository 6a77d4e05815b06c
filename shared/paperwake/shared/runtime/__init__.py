"""The service runtime: startup, shutdown, retries, and the gRPC, HTTP and admin servers."""
