"""Readers for input files."""
