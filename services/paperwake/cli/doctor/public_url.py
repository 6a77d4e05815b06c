"""Check `PAPERWAKE_PUBLIC_URL`, the base of every link in an email."""

from ipaddress import ip_address
from urllib.parse import urlsplit

import httpx

from paperwake.cli.doctor.results import CHECK_TIMEOUT_SECONDS, CheckResult, Component
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import OneTimeToken
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.one_time_tokens import OneTimeTokenStore
from paperwake.shared.settings import Settings

PUBLIC_URL_COMPONENT = Component("Address")
PORTAL_PROBE_MARKER = "a check by paperwake doctor"


async def check_public_url(
    redis: Redis, settings: Settings, is_mail_delivered: bool
) -> list[CheckResult]:
    url = settings.public_url
    if not url:
        return [
            PUBLIC_URL_COMPONENT.report_failure(
                "None is named; set PAPERWAKE_PUBLIC_URL as the portal has it."
            )
        ]
    is_loopback = _is_loopback(urlsplit(url).hostname or "")
    if is_loopback and is_mail_delivered:
        return [
            PUBLIC_URL_COMPONENT.report_failure(
                f"Mail is live, but its links to {url} open on no other machine; set "
                "PAPERWAKE_PUBLIC_URL to the portal's public address."
            )
        ]
    try:
        results = [await _probe_portal(redis, url, is_loopback)]
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        if is_loopback and not _is_loopback(settings.host):  # a container has its own loopback
            return [
                PUBLIC_URL_COMPONENT.report_warning(
                    f"{url} cannot be tried from a container; open it in a browser."
                )
            ]
        results = [
            PUBLIC_URL_COMPONENT.report_failure(
                f"{url} does not answer ({str(error) or 'it timed out'}); have a proxy pass it to "
                "the portal, or correct PAPERWAKE_PUBLIC_URL."
            )
        ]
    if is_mail_delivered and urlsplit(url).scheme != "https":
        results.append(
            PUBLIC_URL_COMPONENT.report_failure(
                "Sign-in links would travel in the clear; put the portal behind HTTPS."
            )
        )
    return results


async def _probe_portal(redis: Redis, url: str, is_loopback: bool) -> CheckResult:
    """Fetch a new one-time link, which only a portal that uses this Redis can resolve."""
    token_store = OneTimeTokenStore(redis, url)
    link = await token_store.issue_url(
        "confirm", OneTimeToken(subscriber=Subscriber(author=PORTAL_PROBE_MARKER))
    )
    try:
        async with httpx.AsyncClient(
            timeout=CHECK_TIMEOUT_SECONDS, trust_env=not is_loopback
        ) as http_client:
            response = await http_client.get(link)
    finally:
        await token_store.get_token("confirm", link.rpartition("/")[2], use=True)
    if response.is_success and PORTAL_PROBE_MARKER in response.text:
        return PUBLIC_URL_COMPONENT.report_ok(f"{url} is this system's portal.")
    return PUBLIC_URL_COMPONENT.report_failure(
        f"{url} answers with HTTP {response.status_code}, and not as this system's portal; correct "
        "PAPERWAKE_PUBLIC_URL, or the proxy behind it."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
