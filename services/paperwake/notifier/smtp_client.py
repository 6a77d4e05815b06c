"""SMTP sessions with the configured server, and the rate limit that all notifiers share."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

import aiosmtplib

from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.rate_limit import consume_rate_limit
from paperwake.shared.settings import Settings

SMTP_ERRORS = (aiosmtplib.SMTPException, OSError, ValueError)
DEFAULT_SMTP_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
# Nothing has been submitted during connection setup, so a timeout there cannot duplicate email.
CONNECT_TIMEOUT_SECONDS = 30
# RFC 5321, 4.5.3.2: at least 10 minutes for the reply to the final dot, and at least 2 to 5 for
# each earlier step. aiosmtplib applies one timeout to each step of a transaction separately.
TRANSACTION_TIMEOUT_SECONDS = 600
QUIT_TIMEOUT_SECONDS = 2
MIN_PERMANENT_REPLY_CODE = 500
# RFC 3463: no such mailbox or domain, a malformed or moved address, a disabled mailbox. Any other
# rejection, such as "relaying denied", may be caused by the sender's configuration.
_BAD_ADDRESS_PATTERN = re.compile(r"5\.(1\.(1|2|3|6|10)|2\.1)\b")


class BadAddressError(Exception):
    """The SMTP server reported that the recipient address is permanently undeliverable."""


def is_permanent_smtp_error(error: Exception) -> bool:
    """Return whether `error` is a 5xx rejection of one email's recipient or content."""
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        return error.recipients[0].code >= MIN_PERMANENT_REPLY_CODE
    return isinstance(error, aiosmtplib.SMTPDataError) and error.code >= MIN_PERMANENT_REPLY_CODE


class SmtpSession:
    """One connection, opened on first use and again after any failure."""

    def __init__(self, url: str, sender: str) -> None:
        url_parts = urlsplit(url)
        self._sender = sender
        self._client = aiosmtplib.SMTP(
            hostname=url_parts.hostname,
            port=url_parts.port or DEFAULT_SMTP_PORTS[url_parts.scheme],
            username=unquote(url_parts.username) if url_parts.username else None,
            password=unquote(url_parts.password or "") if url_parts.username else None,
            use_tls=url_parts.scheme == "smtps",
            # A password is never sent unencrypted.
            start_tls=url_parts.scheme == "smtp+starttls"
            or (url_parts.scheme == "smtp" and bool(url_parts.username)),
            timeout=CONNECT_TIMEOUT_SECONDS,
        )

    async def connect(self) -> None:
        if not self._client.is_connected:
            await self._client.connect()
        if self._client.is_ehlo_or_helo_needed:  # here, so that it has the connect timeout
            try:
                await self._client.ehlo()
            except aiosmtplib.SMTPHeloError:
                if not self._client.is_connected:
                    raise
                await self._client.helo()

    async def send_message(self, recipient: str, content: bytes) -> None:
        try:
            await self._client.sendmail(
                self._sender, [recipient], content, timeout=TRANSACTION_TIMEOUT_SECONDS
            )
        except aiosmtplib.SMTPRecipientsRefused as error:
            (rejection,) = error.recipients
            if rejection.code >= MIN_PERMANENT_REPLY_CODE and _BAD_ADDRESS_PATTERN.match(
                rejection.message
            ):
                raise BadAddressError(rejection.message) from error
            raise
        except aiosmtplib.SMTPTimeoutError, OSError:
            self._client.close()  # otherwise a late reply would be read as the next command's
            raise

    async def close(self) -> None:
        with suppress(*SMTP_ERRORS):
            await self._client.quit(timeout=QUIT_TIMEOUT_SECONDS)
        self._client.close()


@asynccontextmanager
async def open_smtp_session(url: str, sender: str) -> AsyncIterator[SmtpSession]:
    session = SmtpSession(url, sender)
    try:
        yield session
    finally:
        await session.close()


class SmtpClient:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings

    def open_session(self) -> AbstractAsyncContextManager[SmtpSession]:
        return open_smtp_session(self._settings.smtp_url, parseaddr(self._settings.mail_from)[1])

    async def wait_for_rate_limit(self) -> None:
        emails_per_window = max(1, int(self._settings.mail_rate))
        while wait_seconds := await consume_rate_limit(
            self._redis, "mail", emails_per_window, emails_per_window / self._settings.mail_rate
        ):
            await asyncio.sleep(wait_seconds)
