"""Bibliographic records: the schema, input formats, normalization and merging."""
