"""Catalogue snapshots at past dates, and the labelled queries built from them."""
