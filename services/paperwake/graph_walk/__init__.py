"""Maintains the heterogeneous graph, and serves metapath walks over it."""
