"""Checks of Redis at start, and migrations of stored data between format versions."""
