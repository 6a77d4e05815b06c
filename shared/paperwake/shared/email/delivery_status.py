"""Describe a subscriber's last and next delivery, or the reason why there is none."""

import math
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from paperwake.proto.v1.catalogue_pb2 import STANDING_SUSPENDED, STANDING_UNSUBSCRIBED, Subscriber
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail
from paperwake.shared.email.cadence import get_next_email_time, get_subscriber_time_zone


class OutboxState(NamedTuple):
    pending_works: list[int]
    pending_since: float
    unsent_email: DigestEmail | None
    last_email_at: float
    queued_at: Sequence[float] = ()  # the Unix time for each of `pending_works`


def describe_delivery(
    subscriber: Subscriber, state: OutboxState, delivery_log: DeliveryLog, now: float, hour: int
) -> list[str]:
    """Return sentences for the subscriber. They omit SMTP responses, which are for the operator.

    `now` is a Unix time, and `hour` is the default local hour of delivery.
    """
    format_time = partial(format_local_time, subscriber)
    sentences = []
    last_sent_at = delivery_log.sent_emails[-1].created_at if delivery_log.sent_emails else 0
    if last_sent_at:
        papers = _format_paper_count(len(delivery_log.sent_emails[-1].works))
        sentences.append(f"The last mail went on {format_time(last_sent_at)}, with {papers}.")
    else:
        sentences.append("No alert has been mailed yet.")
    if delivery_log.last_failed_at > last_sent_at:
        failed_at = format_time(delivery_log.last_failed_at)
        sentences.append(f"The mail server refused a mail for good on {failed_at}.")
    if delivery_log.last_skipped_at > last_sent_at:
        skipped_at = format_time(delivery_log.last_skipped_at)
        sentences.append(f"On {skipped_at} no new paper was good enough, so nothing was sent.")

    if disabled_reason := get_email_disabled_reason(subscriber, now):
        sentences.append(disabled_reason)
    elif email := state.unsent_email:
        papers = _format_paper_count(len(email.works))
        status = (
            "the mail server has not yet taken it" if email.failure_count else "it is on its way"
        )
        sentences.append(f"A mail with {papers} is ready; {status}.")
    elif state.pending_works:
        papers = _format_paper_count(len(state.pending_works))
        due_at = get_next_email_time(subscriber, state.pending_since, state.last_email_at, hour)
        sentences.append(
            f"{papers} will be considered for a mail on {format_time(max(due_at, now))}."
        )
    else:
        sentences.append("No new paper is waiting, and a quiet day sends nothing.")
    return sentences


def get_email_disabled_reason(subscriber: Subscriber, now: float) -> str:
    """Return why `subscriber` receives no email, or an empty string if email is enabled."""
    paused_until = subscriber.mail.paused_until
    if subscriber.standing == STANDING_UNSUBSCRIBED:
        return "Alerts are switched off."
    if subscriber.standing == STANDING_SUSPENDED:
        return "Alerts are suspended, since mail to this address bounced."
    if paused_until == math.inf:
        return "Mail is paused."
    if paused_until > now:
        return f"Mail is paused until {format_local_time(subscriber, paused_until)}."
    return ""


def format_local_time(subscriber: Subscriber, timestamp: float) -> str:
    local_time = datetime.fromtimestamp(timestamp, get_subscriber_time_zone(subscriber))
    return f"{local_time:%-d %B %Y at %H:%M %Z}"


def _format_paper_count(count: int) -> str:
    return f"{count} paper{'s' * (count != 1)}"
