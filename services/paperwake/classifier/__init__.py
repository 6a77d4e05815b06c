"""Extracts concepts, term weights and an embedding from each paper's text."""
