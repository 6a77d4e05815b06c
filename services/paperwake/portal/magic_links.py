"""Email a confirmation or sign-in link, with rate limits per client and per address."""

import time
import uuid

from fastapi import Request, Response

from paperwake.portal.dependencies import PortalContext
from paperwake.proto.v1.state_pb2 import OneTimeToken, TransactionalEmail
from paperwake.shared.email.addresses import canonicalize_mailbox
from paperwake.shared.redis.rate_limit import consume_rate_limit
from paperwake.shared.repositories.one_time_tokens import TOKEN_TTL_SECONDS, TokenPurpose
from paperwake.shared.repositories.transactional_email import TransactionalEmailQueue

LINK_EMAIL_LIMITS_PER_ADDRESS = {3600: 3, 86_400: 6}  # by window, in seconds
MAX_LINK_EMAILS_PER_CLIENT_HOUR = 120


async def send_magic_link(
    portal: PortalContext,
    request: Request,
    address: str,
    purpose: TokenPurpose,
    token_payload: OneTimeToken | None,
) -> Response:
    """Enqueue an email with a link to `token_payload`, unless it is None or rate limited.

    The response is the same in every case, so it does not reveal who is subscribed.
    """
    await portal.enforce_rate_limit(
        request, "letters", MAX_LINK_EMAILS_PER_CLIENT_HOUR, window_seconds=3600
    )
    mailbox = canonicalize_mailbox(address)
    wait_times = [
        await consume_rate_limit(
            portal.redis, f"letters {mailbox} {window_seconds}", limit, window_seconds
        )
        for window_seconds, limit in (
            LINK_EMAIL_LIMITS_PER_ADDRESS.items() if token_payload else ()
        )
    ]
    if token_payload and not any(wait_times):
        url = await portal.tokens.issue_url(purpose, token_payload)
        now = time.time()
        email = TransactionalEmail(
            id=uuid.uuid4().hex,
            kind=purpose,
            url=url,
            recipient=token_payload.subscriber.email,
            created_at=now,
            expires_at=now + TOKEN_TTL_SECONDS[purpose],
        )
        await TransactionalEmailQueue(portal.redis).enqueue_email(email)
    return portal.render_page("sent", address=address, kind=purpose)
