"""The HTTP API: authenticates, validates and stores."""
