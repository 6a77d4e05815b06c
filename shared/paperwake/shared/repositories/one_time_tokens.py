"""Single-use tokens that expire. Only the hash of each token is stored."""

import hashlib
import secrets
from typing import Literal

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import OneTimeToken
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

TokenPurpose = Literal["confirm", "enter"]
TOKEN_TTL_SECONDS: dict[TokenPurpose, int] = {"confirm": 86_400, "enter": 1800}
_TOKEN_BYTES = 24


def build_sign_in_token(subscriber: Subscriber, mailed: bool = False) -> OneTimeToken:
    """Return a payload that becomes invalid when `subscriber.email` changes."""
    return OneTimeToken(
        subscriber=Subscriber(key=subscriber.key, email=subscriber.email), mailed=mailed
    )


class OneTimeTokenStore:
    def __init__(self, redis: Redis, public_url: str) -> None:
        self._redis = redis
        self._base_url = public_url.rstrip("/")

    async def issue_url(self, purpose: TokenPurpose, payload: OneTimeToken) -> str:
        """Store `payload` under a new token, and return the portal URL that contains the token."""
        token = secrets.token_urlsafe(_TOKEN_BYTES)
        await self._redis.set(
            _get_redis_key(purpose, token),
            payload.SerializeToString(),
            ex=TOKEN_TTL_SECONDS[purpose],
        )
        return f"{self._base_url}/{purpose}/{token}"

    async def get_token(
        self, purpose: TokenPurpose, token: str, use: bool = False
    ) -> OneTimeToken | None:
        """Return the payload of `token`, or None. If `use` is set, also consume the token."""
        read_value = self._redis.getdel if use else self._redis.get
        serialized = await read_value(_get_redis_key(purpose, token))
        return OneTimeToken.FromString(serialized) if serialized else None


def _get_redis_key(purpose: TokenPurpose, token: str) -> str:
    return keys.get_one_time_token_key(hashlib.sha256(f"{purpose} {token}".encode()).hexdigest())
