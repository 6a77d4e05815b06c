"""The commands' client for the HTTP API."""
