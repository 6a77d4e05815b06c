"""The notifier's gRPC methods, with which an operator previews digests and tests SMTP."""

import asyncio
import time
import uuid

from paperwake.notifier.outbox_sender import SendContextLoader
from paperwake.notifier.rendering import EmailRenderer
from paperwake.notifier.smtp_client import SMTP_ERRORS, BadAddressError
from paperwake.notifier.smtp_errors import explain_smtp_error
from paperwake.notifier.workers import DigestBuilder, TransactionalSender
from paperwake.proto.v1.notifier_pb2 import (
    PreviewDigestsRequest,
    PreviewDigestsResponse,
    SendTestEmailRequest,
    SendTestEmailResponse,
)
from paperwake.proto.v1.notifier_pb2_grpc import NotifierServicer
from paperwake.proto.v1.state_pb2 import TransactionalEmail
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.runtime.grpc_transport import RpcContext, retry_or_abort
from paperwake.shared.settings import Settings

TEST_TIMEOUT_SECONDS = 60  # an operator is waiting, and the gRPC deadline is longer


class NotifierRpcServicer(NotifierServicer):
    def __init__(
        self,
        *,
        settings: Settings,
        subscribers: SubscriberRepository,
        outbox: Outbox,
        digest_builder: DigestBuilder,
        send_context_loader: SendContextLoader,
        renderer: EmailRenderer,
        transactional_sender: TransactionalSender,
    ) -> None:
        self._settings = settings
        self._subscribers = subscribers
        self._outbox = outbox
        self._digest_builder = digest_builder
        self._send_context_loader = send_context_loader
        self._renderer = renderer
        self._transactional_sender = transactional_sender

    async def PreviewDigests(
        self, request: PreviewDigestsRequest, rpc_context: RpcContext
    ) -> PreviewDigestsResponse:
        async def render_previews() -> PreviewDigestsResponse:
            subscribers = await self._subscribers.get_active(request.subscribers)
            states = await self._outbox.get_states(list(subscribers))
            emails = await self._digest_builder.build_digests(
                {key: state for key, state in states.items() if state.pending_works}, subscribers
            )
            emails |= {
                key: state.unsent_email for key, state in states.items() if state.unsent_email
            }
            send_context = await self._send_context_loader.load_for_emails(emails)
            response = PreviewDigestsResponse()
            for key, email in emails.items():
                if recommendations := send_context.get_recommendations(subscribers[key], email):
                    response.emails.append(
                        self._renderer.render_digest(subscribers[key], email, recommendations)
                    )
            return response

        return await retry_or_abort(rpc_context, render_previews)

    async def SendTestEmail(
        self, request: SendTestEmailRequest, rpc_context: RpcContext
    ) -> SendTestEmailResponse:
        settings = self._settings
        email = TransactionalEmail(
            id=uuid.uuid4().hex,
            created_at=time.time(),
            kind="test",
            recipient=request.recipient,
            url=settings.public_url,
        )
        try:
            async with asyncio.timeout(TEST_TIMEOUT_SECONDS):
                await self._transactional_sender.send_email(email)
        except (*SMTP_ERRORS, BadAddressError) as error:
            return SendTestEmailResponse(explanation=explain_smtp_error(error, settings.smtp_url))
        sentences = [
            f"The mail server took a mail from {settings.mail_from} for {request.recipient}."
        ]
        if settings.mail_from.rstrip(">").endswith("@localhost"):
            sentences.append(
                "Set PAPERWAKE_MAIL_FROM, since other servers refuse mail from localhost."
            )
        if not settings.public_url.startswith("https://"):
            sentences.append(
                "Set PAPERWAKE_PUBLIC_URL to an https:// address, for the links in mail."
            )
        return SendTestEmailResponse(accepted=True, explanation=" ".join(sentences))
