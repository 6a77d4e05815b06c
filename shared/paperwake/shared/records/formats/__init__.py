"""Parsers for external record formats. The entry point is `format_detection.read_records`."""
