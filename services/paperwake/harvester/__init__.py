"""Polls external sources and pushes their pages to the gateway unmodified."""
