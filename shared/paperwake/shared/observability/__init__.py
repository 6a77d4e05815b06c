"""Metrics, traces and heartbeats."""
