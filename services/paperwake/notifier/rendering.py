"""Render digests and transactional emails as MIME messages with text and HTML parts."""

import email.policy
import quopri
from collections.abc import Sequence
from email.header import Header
from email.mime.multipart import MIMEMultipart
from email.mime.nonmultipart import MIMENonMultipart
from email.utils import formatdate, parseaddr
from typing import Any, NamedTuple

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import DigestEmail, TransactionalEmail
from paperwake.shared.email.signed_urls import UrlSigner
from paperwake.shared.recommender.ranking.recommendation import Recommendation, truncate_text
from paperwake.shared.runtime.templates import create_template_environment
from paperwake.shared.settings import Settings

# The compat32 policy builds a message five times as fast as the default. Folding at the usual 78
# columns would split List-Unsubscribe, which email clients then ignore.
_MIME_POLICY = email.policy.compat32.clone(linesep="\r\n", max_line_length=998)
_MAX_SUBJECT_TITLE_LENGTH = 70
_RATING_LINK_ID_LENGTH = 8  # the prefix of the email id that a rating link contains
_SUBJECT_FORMATS = {
    "confirm": "Confirm your alerts from {}",
    "enter": "Sign in to {}",
    "test": "A test from {}",
}


class _Envelope(NamedTuple):
    email_id: str
    created_at: float
    recipient: str


class EmailRenderer:
    def __init__(self, settings: Settings) -> None:
        self._sender = settings.mail_from
        self._site_name = settings.library_name
        self._default_max_papers = settings.mail_size
        self._domain = parseaddr(self._sender)[1].rpartition("@")[2]
        self._url_signer = UrlSigner(settings.public_url, settings.secret.get_secret_value())
        self._templates = create_template_environment(settings, "paperwake.notifier", "mail")

    def render_digest(
        self, subscriber: Subscriber, digest: DigestEmail, recommendations: Sequence[Recommendation]
    ) -> bytes:
        unsubscribe_url = self._url_signer.create_url(
            "unsubscribe", subscriber, str(subscriber.address_key)
        )
        headers = {
            "List-Unsubscribe": f"<{unsubscribe_url}>",
            "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
        }
        variables = {
            "picks": recommendations,
            "featured_count": subscriber.mail.cap or self._default_max_papers,
            "portal": self._url_signer.base_url,
            "rate": self._url_signer.create_url(
                "rate", subscriber, digest.id[:_RATING_LINK_ID_LENGTH]
            ),
            "leave": unsubscribe_url,
        }
        envelope = _Envelope(digest.id, digest.created_at, subscriber.email)
        return self._render_message(
            "alert", format_digest_subject(recommendations), envelope, headers, variables
        )

    def render_transactional_email(self, transactional_email: TransactionalEmail) -> bytes:
        """The message contains no user input, so it cannot carry text to a third party."""
        variables = {"kind": transactional_email.kind, "url": transactional_email.url}
        subject = _SUBJECT_FORMATS[transactional_email.kind].format(self._site_name)
        envelope = _Envelope(
            transactional_email.id, transactional_email.created_at, transactional_email.recipient
        )
        return self._render_message("letter", subject, envelope, {}, variables)

    def _render_message(
        self,
        template_name: str,
        subject: str,
        envelope: _Envelope,
        headers: dict[str, str],
        variables: dict[str, Any],
    ) -> bytes:
        email_id, created_at, recipient = envelope
        # Quoted-printable text never contains "=_", so the boundary needs no collision check.
        message = MIMEMultipart("alternative", boundary=f"=_{email_id}")
        # A client would decode an RFC 2047 encoded word in the header, which could inject newlines.
        subject = subject.replace("=?", "= ?")
        headers = {
            "From": self._sender,
            "To": recipient,
            "Subject": subject
            if subject.isascii()
            else Header(subject, "utf-8").encode(linesep="\r\n"),
            "Date": formatdate(created_at),
            "Message-ID": f"<{email_id}@{self._domain}>",
            "Auto-Submitted": "auto-generated",
            **headers,
        }
        for name, value in headers.items():
            message[name] = value
        for suffix, subtype in ("txt", "plain"), ("html", "html"):
            text = self._templates.get_template(f"{template_name}.{suffix}").render(
                variables, subject=subject
            )
            part = MIMENonMultipart("text", subtype, charset="utf-8")
            part["Content-Transfer-Encoding"] = "quoted-printable"
            part.set_payload(quopri.encodestring(text.encode()).decode())
            message.attach(part)
        return message.as_bytes(policy=_MIME_POLICY)


def format_digest_subject(recommendations: Sequence[Recommendation]) -> str:
    paper_title = truncate_text(recommendations[0].record.title, _MAX_SUBJECT_TITLE_LENGTH)
    citing_count = sum(recommendation.cites_user for recommendation in recommendations)
    if len(recommendations) == 1:
        return f"{'Cites you' if citing_count else 'New paper'}: {paper_title}"
    citing_suffix = f", {citing_count} citing you" if citing_count else ""
    return f"{len(recommendations)} new papers{citing_suffix}: {paper_title}"
