"""The minimum score for an alert."""

import math

MIN_ALERT_LIFT = 2
# In a small catalogue no lift can be high, so this share of the user's probability mass suffices.
SUFFICIENT_PROBABILITY_MASS = 1 / 40
# Scores change as related papers arrive, so a paper within this margin of the threshold is also
# queued, and is compared with the threshold when the email is due.
ALERT_MARGIN = 1.0


def compute_alert_threshold(
    lift: float, recent_paper_count: int, threshold_offset: int = 0
) -> float:
    """Return the threshold as a log lift. Each unit of `threshold_offset` doubles the lift."""
    attainable_lift = max(MIN_ALERT_LIFT, recent_paper_count * SUFFICIENT_PROBABILITY_MASS)
    return math.log(min(lift, attainable_lift) * 2.0**threshold_offset)
