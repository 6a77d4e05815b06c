"""The demonstration, and its synthetic catalogue."""
