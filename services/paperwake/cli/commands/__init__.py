"""CLI commands. Each imports its dependencies lazily, so that `--help` is fast."""
