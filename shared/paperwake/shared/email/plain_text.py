"""Format an email for display in a terminal."""

from email.message import EmailMessage


def format_email_as_text(message: EmailMessage) -> str:
    body = message.get_body(("plain",))
    headers = "".join(f"{name}: {message[name]}\n" for name in ("From", "To", "Subject"))
    return f"{headers}\n{body.get_content() if body else ''}".replace("\r\n", "\n")
