"""Compute when a subscriber's next email is due."""

import math
from calendar import MONDAY
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from paperwake.proto.v1.catalogue_pb2 import CADENCE_INSTANT, CADENCE_WEEKLY, Cadence, Subscriber

CADENCE_NAMES = {value: name.removeprefix("CADENCE_").lower() for name, value in Cadence.items()}
INSTANT_EMAIL_LINGER_SECONDS = 5  # papers that arrive together share an email
INSTANT_EMAIL_MIN_INTERVAL_SECONDS = 3600
EMAIL_INITIAL_BACKOFF_SECONDS = 15
EMAIL_MAX_BACKOFF_SECONDS = 3600
_MAX_BACKOFF_EXPONENT = 20  # prevents overflow


def get_subscriber_time_zone(subscriber: Subscriber) -> ZoneInfo:
    return ZoneInfo(subscriber.mail.time_zone or "UTC")


def get_next_email_time(
    subscriber: Subscriber, pending_since: float, last_email_at: float, hour: int
) -> float:
    """Return the Unix time of the next email, or infinity if it is paused indefinitely.

    Daily email is due at the subscriber's chosen local hour, or at `hour` if they chose none.
    Weekly email is due at that hour on Mondays.
    """
    email_settings = subscriber.mail
    if email_settings.paused_until == math.inf:
        return math.inf
    earliest_time = max(pending_since, last_email_at, email_settings.paused_until)
    if subscriber.cadence == CADENCE_INSTANT:
        return max(
            earliest_time + INSTANT_EMAIL_LINGER_SECONDS,
            last_email_at + INSTANT_EMAIL_MIN_INTERVAL_SECONDS,
        )
    due_at = datetime.fromtimestamp(earliest_time, get_subscriber_time_zone(subscriber)).replace(
        hour=email_settings.hour if email_settings.HasField("hour") else hour,
        minute=0,
        second=0,
        microsecond=0,
    )
    while due_at.timestamp() <= earliest_time or (
        subscriber.cadence == CADENCE_WEEKLY and due_at.weekday() != MONDAY
    ):
        due_at += timedelta(days=1)
    return due_at.timestamp()


def get_next_retry_time(now: float, failure_count: int) -> float:
    """Return the Unix time of the next attempt, with capped exponential backoff."""
    exponent = min(failure_count - 1, _MAX_BACKOFF_EXPONENT)
    return now + min(EMAIL_INITIAL_BACKOFF_SECONDS * 2.0**exponent, EMAIL_MAX_BACKOFF_SECONDS)
