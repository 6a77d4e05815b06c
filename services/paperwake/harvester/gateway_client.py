"""Pushes harvested pages through the gateway's public HTTP API."""

import httpx
from pydantic import BaseModel, ValidationError

from paperwake.harvester.adapter import HarvestError, PageTooLargeError
from paperwake.harvester.state_transitions import PushResult
from paperwake.shared.errors import TransientError


class GatewayRowResult(BaseModel):
    status: str
    id: str | None = None
    field: str | None = None
    message: str | None = None


class GatewayPushResponse(BaseModel):
    results: list[GatewayRowResult] | None = None
    detail: str = ""


class GatewayClient:
    def __init__(self, url: str, api_key: str) -> None:
        self._url = f"{url.rstrip('/')}/v1/papers"
        self._headers = {"Authorization": f"Bearer {api_key}"}

    async def push_page(
        self,
        http_client: httpx.AsyncClient,
        page: bytes,
        media_type: str,
        source: str,
        backfill: bool,
        from_registry: bool = False,
    ) -> PushResult:
        """Post `page` and return once the gateway has acknowledged it.

        Raises `TransientError` if the gateway is unavailable, and `HarvestError` if it rejects the
        whole page.
        """
        try:
            response = await http_client.post(
                self._url,
                content=page,
                params={"source": source, "backfill": backfill, "from_registry": from_registry},
                headers=self._headers | {"Content-Type": media_type},
            )
        except httpx.TransportError as error:
            raise TransientError(f"the gateway does not answer ({type(error).__name__})") from None
        if response.status_code in (429, 502, 503, 504):
            raise TransientError(f"the gateway answered HTTP {response.status_code}")
        try:
            body = GatewayPushResponse.model_validate_json(response.content)
        except ValidationError:
            body = GatewayPushResponse(detail="check PAPERWAKE_URL")
        if response.status_code not in (200, 422) or body.results is None:
            error_type = PageTooLargeError if response.status_code == 413 else HarvestError
            raise error_type(
                f"The gateway refused a page with HTTP {response.status_code}: {body.detail}"
            )
        rejections = [result for result in body.results if result.status == "refused"]
        rejection_parts = []
        if rejections:
            rejection_parts = [rejections[-1].id, rejections[-1].field, rejections[-1].message]
        return PushResult(
            len(body.results) - len(rejections),
            len(rejections),
            ": ".join(filter(None, rejection_parts)),
        )
