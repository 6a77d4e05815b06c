"""The dependencies that all routes share: repositories, gRPC clients and the session user."""

import hmac
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from paperwake.portal.feedback import RATING_LABELS
from paperwake.portal.forms import SubmittedForm, read_form
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.shared.clients.profiler_client import ProfilerClient
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.email.signed_urls import SignaturePurpose, UrlSigner
from paperwake.shared.hashed_keys import PORTAL_SOURCE
from paperwake.shared.recommender.ranking.recommendation import (
    Recommendation,
    build_recommendations,
)
from paperwake.shared.redis.rate_limit import consume_rate_limit
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.author_lookup import AuthorLookup
from paperwake.shared.repositories.one_time_tokens import OneTimeTokenStore
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.studies import StudyRepository
from paperwake.shared.repositories.subscribers import SubscriberRepository, is_existing_subscriber
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.runtime.templates import create_template_environment

SESSION_COOKIE_NAME = "paperwake"
SESSION_TTL_SECONDS = 90 * 86_400


class SignedOutError(Exception):
    """The route requires a session, and the request has no valid one."""


@dataclass(frozen=True)
class SessionUser:
    subscriber: Subscriber
    csrf: str
    owns_address: bool  # verified by an emailed link; otherwise limited to one subscription

    @property
    def key(self) -> int:
        return self.subscriber.key


class PortalContext:
    def __init__(self, context: ServiceContext) -> None:
        self.redis = context.redis
        self.settings = context.settings
        self.started_at = time.time()
        self.subscribers = SubscriberRepository(self.redis)
        self.works = WorkRepository(self.redis)
        self.url_signer = UrlSigner(
            self.settings.public_url,
            self.settings.secret.get_secret_value(),
            self.settings.former_secret.get_secret_value(),
        )
        self.author_lookup = AuthorLookup(self.redis)
        self.outbox = Outbox(self.redis)
        self.studies = StudyRepository(self.redis)
        self.tokens = OneTimeTokenStore(self.redis, self.settings.public_url)
        self.accounts = AccountManager(self.redis)
        self.profiler_client = ProfilerClient(context)
        self._ranker_client = RankerClient(context)
        self.templates = create_template_environment(self.settings, "paperwake.portal", "portal")
        self.templates.globals["ratings"] = RATING_LABELS

    def render_page(
        self,
        template_name: str,
        user: SessionUser | None = None,
        status: int = 200,
        **variables: Any,
    ) -> HTMLResponse:
        html = self.templates.get_template(f"{template_name}.html").render(variables, visitor=user)
        return HTMLResponse(html, status)

    def render_notice(self, heading: str, text: str, status: int = 200) -> HTMLResponse:
        return self.render_page("notice", status=status, heading=heading, text=text)

    async def get_recommendations(
        self, subscriber: Subscriber, request: GetFeedsRequest
    ) -> list[Recommendation]:
        request.user_keys.append(subscriber.key)
        response = await self._ranker_client.get_feeds(request)
        return build_recommendations(response.feeds[0], response, subscriber.source)

    async def load_papers(
        self, works: Sequence[int], source: str = PORTAL_SOURCE
    ) -> list[Recommendation]:
        """Return `works` in order, omitting those that are not active for `source`."""
        canonical_keys = await self.works.resolve_keys(works)
        records = await self.works.get_merged_records(canonical_keys.values(), source)
        return [
            Recommendation(work, records[canonical_keys[work]])
            for work in works
            if canonical_keys[work] in records
        ]

    async def authenticate_token(
        self, purpose: SignaturePurpose, token: str
    ) -> tuple[Subscriber, str]:
        """Return the subscriber and the payload of `token`. Raise HTTP 404 if it is invalid."""
        claims = self.url_signer.decode_token(purpose, token)
        if not claims:
            raise HTTPException(404)
        key = claims.subscriber_key
        subscriber = (await self.subscribers.table.get_many([key])).get(key)
        if not (
            subscriber and is_existing_subscriber(subscriber) and claims.is_valid_for(subscriber)
        ):
            raise HTTPException(404)
        return subscriber, claims.payload

    async def get_session_user(self, request: Request) -> SessionUser:
        token = request.cookies.get(SESSION_COOKIE_NAME, "")
        try:
            subscriber, payload = await self.authenticate_token("session", token)
        except HTTPException:
            raise SignedOutError from None
        started_at, _, verified_address_key = payload.partition(" ")
        owns_address = verified_address_key == str(subscriber.address_key)
        needs_verification = subscriber.source == PORTAL_SOURCE and not owns_address
        if needs_verification or time.time() > int(started_at) + SESSION_TTL_SECONDS:
            raise SignedOutError
        secret = self.settings.secret.get_secret_value().encode()
        csrf_token = hmac.new(secret, f"csrf {token}".encode(), "sha256").hexdigest()
        return SessionUser(subscriber, csrf_token, owns_address)

    async def list_subscriptions(self, user: SessionUser) -> list[Subscriber]:
        """Return every subscription that this session may act on."""
        if not user.owns_address:
            return [user.subscriber]
        return await self.subscribers.find_by_address_keys([user.subscriber.address_key])

    async def read_verified_form(self, request: Request) -> tuple[SessionUser, SubmittedForm]:
        """Return the session user and the form. Raise HTTP 403 if the CSRF token is wrong."""
        user = await self.get_session_user(request)
        form = await read_form(request)
        if not hmac.compare_digest(form.text("csrf").encode(), user.csrf.encode()):
            raise HTTPException(403)
        return user, form

    def start_session(self, subscriber: Subscriber, owns_address: bool) -> Response:
        started_at = int(time.time())
        payload = f"{started_at} {subscriber.address_key}" if owns_address else str(started_at)
        response = redirect_see_other("/feed")
        response.set_cookie(
            SESSION_COOKIE_NAME,
            self.url_signer.create_token("session", subscriber, payload),
            max_age=SESSION_TTL_SECONDS,
            secure=self.settings.public_url.startswith("https"),
            httponly=True,
            samesite="lax",
        )
        return response

    async def enforce_rate_limit(
        self, request: Request, limit_name: str, limit: int, window_seconds: int
    ) -> None:
        """Raise HTTP 429 beyond `limit` requests per `window_seconds` from one client address."""
        client_host = request.client.host if request.client else ""
        if wait_seconds := await consume_rate_limit(
            self.redis, f"{limit_name} {client_host}", limit, window_seconds
        ):
            raise HTTPException(429, headers={"Retry-After": str(int(wait_seconds) + 1)})


async def get_portal_context(request: Request) -> PortalContext:
    """A coroutine, since FastAPI would run a plain function in its thread pool."""
    portal: PortalContext = request.app.state.portal
    return portal


PortalDependency = Annotated[PortalContext, Depends(get_portal_context)]


def redirect_see_other(path: str) -> Response:
    return RedirectResponse(path, 303)
