"""Explain an SMTP error to the operator, with the setting that is likely to fix it."""

import socket
import ssl
from urllib.parse import urlsplit

import aiosmtplib

from paperwake.notifier.smtp_client import DEFAULT_SMTP_PORTS, BadAddressError

_AUTHENTICATION_REQUIRED_CODE = 530


def explain_smtp_error(error: BaseException, url: str) -> str:
    url_parts = urlsplit(url)
    causes = _list_causes(error)
    server = f"{url_parts.hostname}:{url_parts.port or DEFAULT_SMTP_PORTS[url_parts.scheme]}"
    message = getattr(error, "message", str(error))

    def is_caused_by(*error_types: type[BaseException]) -> bool:
        return any(isinstance(cause, error_types) for cause in causes)

    if is_caused_by(socket.gaierror):
        return f"No host is called {url_parts.hostname}. Check the name in PAPERWAKE_SMTP_URL."
    if is_caused_by(ConnectionRefusedError):
        return f"Nothing listens at {server}. Check the port in PAPERWAKE_SMTP_URL."
    if is_caused_by(ssl.SSLCertVerificationError):
        return (
            f"The certificate of {server} is not trusted for that name. Use the name on the "
            "certificate, or point SSL_CERT_FILE at your own authority's."
        )
    if is_caused_by(ssl.SSLError):
        return f"{server} does not begin with TLS. Try smtp+starttls:// in PAPERWAKE_SMTP_URL."
    if is_caused_by(TimeoutError, aiosmtplib.SMTPServerDisconnected):
        return (
            f"{server} does not answer as a mail server. If it expects TLS from the start, as on "
            "port 465, use smtps://. Otherwise a firewall may block the port."
        )
    if "STARTTLS" in message.upper() and "not supported" in message:
        return (
            f"{server} offers no STARTTLS, and neither passwords nor smtp+starttls:// go without."
        )
    if isinstance(error, aiosmtplib.SMTPAuthenticationError):
        return (
            f"{server} refused the user name or password ({message}). In PAPERWAKE_SMTP_URL "
            "write @ as %40 and / as %2F. Some providers need an app password."
        )
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        message = error.recipients[0].message
        error = error.recipients[0]
    if getattr(error, "code", 0) == _AUTHENTICATION_REQUIRED_CODE:
        return (
            f"{server} wants TLS or a login first ({message}). Use smtp+starttls://user:password@…."
        )
    if isinstance(error, aiosmtplib.SMTPSenderRefused):
        return f"{server} refused the sender ({message}). Set PAPERWAKE_MAIL_FROM to one it allows."
    if isinstance(error, BadAddressError):
        return f"{server} says that the recipient does not exist ({message})."
    if isinstance(error, aiosmtplib.SMTPRecipientRefused):
        return f"{server} refused to pass mail to the recipient ({message}). It may need a login."
    return f"{server} did not take the mail: {message}"


def _list_causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_list_causes(error.__cause__ or error.__context__)] if error else []
