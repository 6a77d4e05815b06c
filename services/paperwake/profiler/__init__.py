"""Maintains papers' content vectors and subscribers' profiles, and serves content features."""
