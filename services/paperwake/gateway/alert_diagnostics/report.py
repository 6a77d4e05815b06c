"""Formats an alert diagnosis as sentences: delivery history, exclusions and current score.

The history comes from stored state. Past scores are not stored, so a score is always the current
one.
"""

from collections.abc import Iterator
from functools import partial

from paperwake.gateway.alert_diagnostics.context import DiagnosticContext
from paperwake.proto.v1.catalogue_pb2 import (
    VERDICT_DISLIKED,
    VERDICT_LIKED,
    VERDICT_SAVED,
    VERDICT_VIEWED,
)
from paperwake.proto.v1.ranker_pb2 import ExplainScoreResponse
from paperwake.shared.email.cadence import get_next_email_time
from paperwake.shared.email.delivery_status import format_local_time, get_email_disabled_reason
from paperwake.shared.records.alert_window import (
    WINDOW_DAYS,
    WINDOW_SECONDS,
    is_window_open,
    predates_alert_windows,
)
from paperwake.shared.records.dates import get_source_days, get_work_day, has_implausible_date
from paperwake.shared.records.facets import (
    FACET_WILDCARD,
    extract_facets,
    get_own_name_facet_weights,
    hash_facet,
)
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_display_record,
    is_ancillary_work,
    is_work_active,
)
from paperwake.shared.repositories.outbox import MAX_DELIVERY_LOG_EMAILS

_FEEDBACK_VERBS = {
    VERDICT_SAVED: "saved",
    VERDICT_LIKED: "liked",
    VERDICT_DISLIKED: "dismissed",
    VERDICT_VIEWED: "viewed",
}
_DELAY_MESSAGES = {
    "backlog": "An event about it is still in the backlog, so ask again later.",
    "dead letter": "An event about it failed, and waits among the dead letters.",
    "unsure": "It may still be on its way: not all unfinished work could be searched.",
}


def describe_sent_email(context: DiagnosticContext) -> str:
    """Return when the paper was mailed, or "" if no email in the delivery log contains it."""
    sent_times = [
        email.created_at
        for email in context.delivery_log.sent_emails
        if not context.alias_keys.isdisjoint(email.works)
    ]
    if not sent_times:
        return ""
    return f"It was mailed to them on {format_local_time(context.subscriber, sent_times[0])}."


def is_alert_pending(context: DiagnosticContext) -> bool:
    return _is_in_outbox(context) or not context.alias_keys.isdisjoint(
        context.outbox_state.pending_works
    )


def describe_alert_history(context: DiagnosticContext) -> Iterator[str]:
    """Yield the state of the alert for a paper that is not known to have been mailed."""
    outbox_state = context.outbox_state
    disabled_reason = get_email_disabled_reason(context.subscriber, context.now)
    if outbox_state.unsent_email and _is_in_outbox(context):
        failure_clause = (
            f", after {outbox_state.unsent_email.failure_count} failed tries"
            if outbox_state.unsent_email.failure_count > 1
            else ""
        )
        yield f"It is in a mail that the mail server has not yet taken{failure_clause}."
    elif is_alert_pending(context) and (disabled_reason or context.is_mail_paused):
        yield "An alert is waiting."
    elif is_alert_pending(context):
        due_at = get_next_email_time(
            context.subscriber,
            outbox_state.pending_since,
            outbox_state.last_email_at,
            context.mail_hour,
        )
        due_text = format_local_time(context.subscriber, max(due_at, context.now))
        yield f"An alert is waiting until {due_text}, when it will be judged for their next mail."
    elif context.consumed_at:
        yield from _describe_consumed_alert(context)
    else:
        yield "No alert about it is on record for them."
    if context.delay_reason:
        yield _DELAY_MESSAGES[context.delay_reason]
    if disabled_reason:
        yield disabled_reason
    if context.is_mail_paused and is_alert_pending(context):
        yield "All alerts are held after a restore, until the operator resumes mail."


def _is_in_outbox(context: DiagnosticContext) -> bool:
    return bool(
        context.outbox_state.unsent_email
        and not context.alias_keys.isdisjoint(context.outbox_state.unsent_email.works)
    )


def _describe_consumed_alert(context: DiagnosticContext) -> Iterator[str]:
    format_time = partial(format_local_time, context.subscriber)
    delivery_log = context.delivery_log
    due_clause = f"Its alert fell due on {format_time(context.consumed_at)}"
    emails = [*delivery_log.sent_emails, *filter(None, [context.outbox_state.unsent_email])]
    if matching_emails := [
        email for email in emails if email.alerts_consumed_at == context.consumed_at
    ]:
        full_clause = ", which had no room for more papers" if matching_emails[0].is_full else ""
        yield f"{due_clause}, and it was left out of that mail{full_clause}."
    elif delivery_log.last_skipped_at == context.consumed_at:
        yield f"{due_clause}, when no waiting paper was both good enough and new to their address."
    elif (
        len(delivery_log.sent_emails) == MAX_DELIVERY_LOG_EMAILS
        and context.consumed_at < delivery_log.sent_emails[0].created_at
    ):
        yield f"{due_clause}. Whether it was mailed is no longer known."
    else:
        yield f"{due_clause}, and no mail with it is on record."
        if delivery_log.last_failed_at > context.consumed_at:
            failed_text = format_time(delivery_log.last_failed_at)
            yield f"A mail to them was given up on {failed_text}, and may have held it."


def describe_paper_exclusions(context: DiagnosticContext) -> Iterator[str]:
    cluster = context.cluster
    source = context.subscriber.source
    records = get_active_records(cluster)
    if not is_work_active(cluster):
        yield f"The paper has been {'retracted' if records else 'deleted'}, so it is not mailed."
    elif not is_work_active(cluster, source):
        yield f"Their own source, {source!r}, has retracted it, so it is not mailed to them."
    elif is_ancillary_work(cluster, source):
        yield "It is an erratum, a notice, a referee report or front matter, so it is not mailed."
    elif not get_display_record(records).title:
        yield "It has no title, and an untitled paper is never mailed."
    if context.score_explanation and not context.score_explanation.is_recent:
        yield f"It is not recent {_describe_date(context)}, and only recent papers alert."


def describe_window(context: DiagnosticContext) -> str:
    """Return why a change to the paper cannot alert the subscriber now, or "" if it can."""
    cluster = context.cluster
    subscriber = context.subscriber
    if predates_alert_windows(cluster):
        return "It was stored before the upgrade to alert windows, so no change to it alerts."
    if not cluster.alertable_since:
        return "It was only imported, backfilled or sent as retracted, which alerts nobody."
    if cluster.alertable_since < subscriber.since:
        arrived_text = format_local_time(subscriber, cluster.alertable_since)
        subscribed_text = format_local_time(subscriber, subscriber.since)
        return (
            f"It arrived on {arrived_text}, before their subscription began on {subscribed_text}."
        )
    if not is_window_open(cluster, context.now):
        closed_text = format_local_time(subscriber, cluster.alertable_since + WINDOW_SECONDS)
        return (
            f"Its alert window closed on {closed_text}, {WINDOW_DAYS} days after its first push, "
            "so no later change to it alerts."
        )
    return ""


def _describe_date(context: DiagnosticContext) -> str:
    """Return the reason why the paper is not recent."""
    source = context.subscriber.source
    day, has_date = get_work_day(context.cluster)
    if get_source_days(context.cluster).get(source, day) < day:
        return f"by the date that their own source, {source!r}, gives it"
    if has_date:
        return "by the catalogue's clock"
    if not day and any(map(has_implausible_date, context.cluster.source_records)):
        return "because its date is too far in the future to be believed"
    return "because it is undated and its earlier records, ids or citations do not make it new"


def describe_user_exclusions(context: DiagnosticContext) -> Iterator[str]:
    """Yield the subscriber-specific exclusions, which also hide the paper from their feed."""
    subscriber = context.subscriber
    facets = extract_facets(get_active_records(context.cluster))
    preferences = subscriber.tastes
    name_weight = sum(
        weight
        for facet, weight in get_own_name_facet_weights(subscriber).items()
        if facet in facets
    )
    if context.is_author:
        yield "It is their own paper."
    elif name_weight > 0 and context.alias_keys.isdisjoint(subscriber.disclaimed):
        yield "One of its authors has their name, so it is treated as their own."
    if context.has_cited:
        yield "They have cited it."
    for work_key in context.alias_keys & context.feedback_by_work.keys():
        yield f"They have {_FEEDBACK_VERBS[context.feedback_by_work[work_key]]} it."
    matching_rules = [rule for rule in preferences.rules if not facets.isdisjoint(rule.facets)]
    for rule in matching_rules:
        if rule.muted:
            yield f"They have muted the {rule.kind} “{rule.name}”."
    for kind, allowed_names in ("language", preferences.languages), ("type", preferences.types):
        is_allowed = any(hash_facet(kind, name) in facets for name in allowed_names)
        if allowed_names and hash_facet(kind, FACET_WILDCARD) in facets and not is_allowed:
            yield f"Its {kind} is not one that they chose."
    has_saves = not {VERDICT_SAVED, VERDICT_LIKED}.isdisjoint(context.feedback_by_work.values())
    if not (context.has_papers or has_saves or matching_rules):
        yield "They have no papers or saves to go by, and follow nothing that it matches."


def build_diagnostic_report(context: DiagnosticContext) -> list[str]:
    explanation = context.score_explanation
    score_sentences = (
        list(_describe_score(explanation)) if explanation and explanation.HasField("score") else []
    )
    if sent_sentence := describe_sent_email(context):
        return [sent_sentence, *score_sentences]
    exclusions = [*describe_paper_exclusions(context), *describe_user_exclusions(context)]
    # A pending or delayed alert was raised while the window was open.
    if (
        not is_alert_pending(context)
        and not context.delay_reason
        and (window_sentence := describe_window(context))
    ):
        exclusions.append(window_sentence)
    sentences = [*describe_alert_history(context), *exclusions, *score_sentences]
    if not explanation or exclusions:
        return sentences
    if score_sentences and explanation.is_explicit_match:
        sentences.append(
            "It cites them or matches what they follow, so it needs no score."
            if is_alert_pending(context)
            else "Today it cites them or matches what they follow."
        )
    if any(topic.muted for topic in context.subscriber.tastes.topics):
        sentences.append("They have muted topics, which may count against it.")
    if not score_sentences:
        sentences.append("The ranker hides it from them today, and does not say by which rule.")
    elif not is_alert_pending(context):
        sentences.append(
            "Its earlier scores are not kept, and may have differed."
            if context.consumed_at
            else "Its score on arrival is not kept, nor whether it was scored for them then."
        )
        sentences.append("Its alert window is open, so a change to it will be judged again.")
    return sentences


def _describe_score(explanation: ExplainScoreResponse) -> Iterator[str]:
    verb = "reaches" if explanation.score >= explanation.threshold else "is below"
    yield (
        f"Today it scores {explanation.score:.2f}, which {verb} their threshold of "
        f"{explanation.threshold:.2f}."
    )
    if explanation.rank:
        yield f"It is number {explanation.rank} of {explanation.feed_length} in their feed."
    else:
        yield f"It is not among the {explanation.feed_length} papers of their feed."
