"""Back up a running system's data to one portable file, and restore it."""
