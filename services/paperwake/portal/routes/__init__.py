"""The portal's HTTP handlers."""
