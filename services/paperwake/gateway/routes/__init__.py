"""The routes of `/v1`, with one module for each resource."""
