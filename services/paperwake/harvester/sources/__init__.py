"""One adapter for each external source."""
