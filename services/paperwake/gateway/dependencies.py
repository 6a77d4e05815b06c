"""Authorization dependencies: the scopes of an API key and the source that it may act for."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request

from paperwake.gateway.api_key_store import Scope
from paperwake.proto.v1.registry_pb2 import ApiKey
from paperwake.shared.hashed_keys import SOURCE_NAME_PATTERN

SOURCE_PATTERN = f"^{SOURCE_NAME_PATTERN}$"


def is_admin(request: Request) -> bool:
    return Scope.admin in request.state.key.scopes


def require_scope(*scopes: Scope) -> Any:
    """Return a dependency that raises HTTP 403 unless the key has one of `scopes`, or admin."""

    async def check_scope(request: Request) -> None:
        if not is_admin(request) and not set(scopes) & set(request.state.key.scopes):
            raise HTTPException(403, f"This needs a key with the scope {' or '.join(scopes)}.")

    return Depends(check_scope)


SourceParameter = Annotated[
    str | None,
    Query(pattern=SOURCE_PATTERN, description="The key's own, unless an admin names another."),
]


async def _authorize_source(request: Request, source: SourceParameter = None) -> str:
    key: ApiKey = request.state.key
    if source not in (None, key.source) and not is_admin(request):
        raise HTTPException(403, f"This key belongs to the source {key.source!r}.")
    return source or key.source


AuthorizedSource = Annotated[str, Depends(_authorize_source)]
