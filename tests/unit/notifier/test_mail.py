import email
import email.policy
import math
from datetime import datetime

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from paperwake.notifier.rendering import EmailRenderer
from paperwake.proto.v1.catalogue_pb2 import (
    CADENCE_DAILY,
    CADENCE_INSTANT,
    CADENCE_WEEKLY,
    Record,
    Subscriber,
)
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail
from paperwake.shared.email.cadence import get_next_email_time, get_next_retry_time
from paperwake.shared.email.delivery_status import OutboxState, describe_delivery
from paperwake.shared.email.signed_urls import UrlSigner, get_landing_page_url
from paperwake.shared.recommender.ranking.digest_selection import order_digest_papers
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.records.formats import validation
from paperwake.shared.settings import Settings

URL_SIGNER = UrlSigner("https://alerts.a-library-with-a-long-name.example.org", "secret")
SETTINGS = Settings(public_url=URL_SIGNER.base_url, secret="secret")
SUBSCRIBER = Subscriber(key=7, email="reader@example.org", address_key=9)
EXPECTED_HEADERS = {
    "From",
    "To",
    "Subject",
    "Date",
    "Message-ID",
    "List-Unsubscribe",
    "List-Unsubscribe-Post",
    "Auto-Submitted",
    "MIME-Version",
    "Content-Type",
}


def parse_timestamp(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


@given(st.text(min_size=1, max_size=200))
@example("Line\r\nBcc: other@example.org")
@example("=?utf-8?q?a=0D=0ABcc:_other@example.org?=")
@example("<script>alert(1)</script> 深層学習 " * 200)
def test_any_title_is_escaped_in_headers_and_bodies(title):
    record = validation.convert_entry_to_record(
        {"id": "x", "title": f"T {title}", "authors": [f"A {title}"[:200]]}, "default"
    )
    raw_message = EmailRenderer(SETTINGS).render_digest(
        SUBSCRIBER, DigestEmail(id="ab"), [Recommendation(1, record, 1, "Cites your “X”.")]
    )
    message = email.message_from_bytes(raw_message, policy=email.policy.default)
    assert raw_message.isascii()
    assert max(map(len, raw_message.split(b"\r\n"))) <= 998
    assert sorted(message.keys()) == sorted(EXPECTED_HEADERS)
    assert record.title in message.get_body(("plain",)).get_content()
    assert "<script>" not in message.get_body(("html",)).get_content()
    assert (
        f"List-Unsubscribe: <{URL_SIGNER.create_url('unsubscribe', SUBSCRIBER, '9')}>\r\n".encode()
        in raw_message
    )


@pytest.mark.parametrize(
    ("record", "expected_url"),
    [
        (Record(url="https://example.org/a b?c=d"), "https://example.org/a%20b?c=d"),
        (Record(url="javascript:alert(1)"), ""),
        (Record(url="http://[broken", id="10.1000/A<b>"), "https://doi.org/10.1000/a%3Cb%3E"),
    ],
)
def test_only_http_urls_become_links(record, expected_url):
    assert get_landing_page_url(record) == expected_url


def test_a_token_is_valid_for_one_purpose_and_one_address():
    token = URL_SIGNER.create_token("rate", SUBSCRIBER)
    assert URL_SIGNER.decode_token("rate", token).is_valid_for(SUBSCRIBER)
    assert URL_SIGNER.decode_token("session", token) is None
    assert UrlSigner("", "another secret").decode_token("rate", token) is None
    assert not URL_SIGNER.decode_token("rate", token).is_valid_for(
        Subscriber(key=7, email="successor@example.org")
    )


@pytest.mark.parametrize(
    ("cadence", "now", "last_sent", "expected"),
    [
        (CADENCE_DAILY, "2024-05-08T06:59", "1970-01-01T00:00", "2024-05-08T07:00"),
        (CADENCE_DAILY, "2024-05-08T07:00", "1970-01-01T00:00", "2024-05-09T07:00"),
        (CADENCE_WEEKLY, "2024-05-08T06:00", "1970-01-01T00:00", "2024-05-13T07:00"),
        (CADENCE_INSTANT, "2024-05-08T12:00", "2024-05-08T10:00", "2024-05-08T12:00:05"),
        (CADENCE_INSTANT, "2024-05-08T12:00", "2024-05-08T11:30", "2024-05-08T12:30"),
    ],
)
def test_the_next_email_time_follows_the_cadence(cadence, now, last_sent, expected):
    assert get_next_email_time(
        Subscriber(cadence=cadence), parse_timestamp(now), parse_timestamp(last_sent), hour=7
    ) == parse_timestamp(expected)


def test_retries_back_off_to_an_hour():
    assert [get_next_retry_time(0, failure_count) for failure_count in (1, 2, 3, 5000)] == [
        15,
        30,
        60,
        3600,
    ]


@pytest.mark.parametrize(
    ("email_settings", "now", "expected"),
    [
        ({"time_zone": "Asia/Kolkata"}, "2024-05-08T02:00", "2024-05-09T01:30"),
        ({"time_zone": "Europe/Amsterdam"}, "2024-03-30T06:30", "2024-03-31T05:00"),  # summer time
        ({"hour": 0}, "2024-05-08T02:00", "2024-05-09T00:00"),
        (
            {"paused_until": parse_timestamp("2024-06-01T12:00")},
            "2024-05-08T02:00",
            "2024-06-02T07:00",
        ),
    ],
)
def test_daily_email_uses_the_subscribers_time_zone_hour_and_pause(email_settings, now, expected):
    assert get_next_email_time(
        Subscriber(mail=email_settings), parse_timestamp(now), 0, hour=7
    ) == parse_timestamp(expected)


@pytest.mark.parametrize(
    ("subscriber_fields", "outbox_state", "delivery_log", "expected_text"),
    [
        (
            {},
            OutboxState([], 0, None, 0),
            DeliveryLog(last_skipped_at=9),
            "no new paper was good enough",
        ),
        (
            {},
            OutboxState([1, 2], 5, None, 0),
            DeliveryLog(),
            "2 papers will be considered for a mail on 1 J",
        ),
        (
            {},
            OutboxState([], 0, DigestEmail(works=[1], failure_count=2), 0),
            DeliveryLog(),
            "has not yet taken it",
        ),
        (
            {"mail": {"paused_until": math.inf}},
            OutboxState([1], 5, None, 0),
            DeliveryLog(),
            "is paused.",
        ),
        ({"standing": "STANDING_SUSPENDED"}, OutboxState([], 0, None, 0), DeliveryLog(), "bounced"),
    ],
)
def test_the_delivery_status_explains_why_no_email_was_sent(
    subscriber_fields, outbox_state, delivery_log, expected_text
):
    assert expected_text in " ".join(
        describe_delivery(Subscriber(**subscriber_fields), outbox_state, delivery_log, 10, hour=7)
    )


def test_explicit_matches_are_guaranteed_half_of_a_digest():
    def build_scored_list(*work_keys):
        return ScoredList(np.array(work_keys), np.zeros(len(work_keys)))

    order = order_digest_papers(build_scored_list(1, 2, 3, 4, 5), build_scored_list(5, 8, 9), cap=4)
    assert order.work_keys.tolist() == [1, 2, 5, 8, 3, 4, 9]


def test_an_operator_can_set_the_site_name_and_override_a_template(tmp_path):
    (tmp_path / "mail").mkdir()
    (tmp_path / "mail" / "alert.txt").write_text("{{ library }} has {{ picks|length }} for you")
    settings = SETTINGS.model_copy(update={"templates": tmp_path, "library_name": "Reef Library"})
    raw_message = EmailRenderer(settings).render_digest(
        SUBSCRIBER, DigestEmail(id="ab"), [Recommendation(1, Record(title="T"))]
    )
    assert b"Reef Library has 1 for you" in raw_message
