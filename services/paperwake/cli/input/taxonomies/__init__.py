"""Taxonomy file parsers, one module per format."""
