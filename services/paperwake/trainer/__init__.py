"""Fits and publishes model versions."""
