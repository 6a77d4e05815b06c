"""Tokenization, TF-IDF, concept trees, and feature extraction from records."""
