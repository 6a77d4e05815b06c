"""From features to scores, thresholds, display order and reasons."""
