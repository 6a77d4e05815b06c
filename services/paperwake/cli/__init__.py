"""The `paperwake` command."""
