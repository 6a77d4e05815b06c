"""Checks of the mail server and the sender. Nothing is sent."""

import asyncio
from email.utils import parseaddr
from urllib.parse import urlsplit

from aiosmtplib import SMTPTimeoutError

from paperwake.cli.doctor.results import CHECK_TIMEOUT_SECONDS, CheckResult, Component
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.ports import LOCAL_PORT_RANGE, LOOPBACK_HOST
from paperwake.notifier.smtp_client import SMTP_ERRORS, SmtpSession
from paperwake.notifier.smtp_errors import explain_smtp_error
from paperwake.shared.settings import Settings

MAIL_COMPONENT = Component("Mail")
MAILPIT_SMTP_PORT = 1025  # the conventional port of Mailpit and similar test servers


class _SmtpProbe(SmtpSession):
    async def probe_sender(self) -> bool:
        """Run the SMTP session up to MAIL FROM, and return whether it uses TLS."""
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
                await self.connect()
                await self._client.mail(self._sender)
                return self._client.get_transport_info("sslcontext") is not None
        except TimeoutError:
            raise SMTPTimeoutError("no answer") from None
        finally:
            await self.close()


def is_real_smtp_server(settings: Settings) -> bool:
    """Return whether the SMTP server delivers email, unlike a mailbox for testing."""
    server_url = urlsplit(settings.smtp_url)
    if server_url.scheme != "smtp" or server_url.username:
        return bool(settings.smtp_url)
    is_embedded = (
        server_url.hostname == LOOPBACK_HOST
        and server_url.port in range(*LOCAL_PORT_RANGE)
        and DataDirectory.from_environment().mailbox_directory.is_dir()
    )
    return not is_embedded and server_url.port != MAILPIT_SMTP_PORT


async def check_mail(settings: Settings) -> list[CheckResult]:
    if not settings.smtp_url:
        return [
            MAIL_COMPONENT.report_failure(
                "No server is named; set PAPERWAKE_SMTP_URL as the notifier has it."
            )
        ]
    server_url = urlsplit(settings.smtp_url)
    sender = parseaddr(settings.mail_from)[1]
    try:
        is_encrypted = await _SmtpProbe(settings.smtp_url, sender).probe_sender()
    except SMTP_ERRORS as error:
        return [MAIL_COMPONENT.report_failure(explain_smtp_error(error, settings.smtp_url))]
    if not is_real_smtp_server(settings):
        return [
            MAIL_COMPONENT.report_warning(
                "It is caught and not sent; set PAPERWAKE_SMTP_URL to go live."
            )
        ]
    summary = (
        f"{server_url.hostname} takes {'the log-in and ' if server_url.username else ''}the sender"
    )
    if is_encrypted:
        connection_result = MAIL_COMPONENT.report_ok(f"{summary}, over TLS.")
    else:
        connection_result = MAIL_COMPONENT.report_warning(
            f"{summary}, without TLS; use smtp+starttls:// unless it is close by."
        )
    results = [connection_result]
    if "." not in sender.rpartition("@")[2]:
        results.append(
            MAIL_COMPONENT.report_failure(
                f"Others refuse mail from {sender}; set PAPERWAKE_MAIL_FROM to your domain."
            )
        )
    return results
