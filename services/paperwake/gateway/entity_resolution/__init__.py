"""Deduplicates works and disambiguates authors. No I/O."""
