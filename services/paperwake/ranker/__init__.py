"""Scores papers from their features, maintains materialized feeds and publishes alerts."""
