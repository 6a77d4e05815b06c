"""Parse and canonicalize email addresses."""

from email_validator import EmailNotValidError, validate_email

from paperwake.shared.errors import UserError


def parse_email_address(text: str) -> str:
    """Return the address in `text`, in ASCII and safe in a header, or raise `UserError`."""
    if "=?" in text:  # in a header, this would start an RFC 2047 encoded word
        raise UserError(f"{text!r} is not an address")
    try:
        address = validate_email(
            text.strip(),
            check_deliverability=False,
            test_environment=True,
            allow_smtputf8=False,
            allow_display_name=True,
        )
    except EmailNotValidError as error:
        raise UserError(f"{text!r} is not an address: {error}".rstrip(".")) from None
    return address.ascii_email or address.normalized


def canonicalize_mailbox(address: str) -> str:
    """Return `address` without case, dots and "+" suffix, which many providers ignore."""
    local_part, _, domain = address.casefold().rpartition("@")
    return f"{local_part.partition('+')[0].replace('.', '')}@{domain}"
