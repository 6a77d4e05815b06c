"""Explains why a subscriber was or was not alerted to a paper."""
