"""The web portal for subscribers."""
