"""Stores platforms' API keys, as hashes only."""

import hashlib
import hmac
import secrets
import time
from enum import StrEnum

from paperwake.proto.v1.registry_pb2 import ApiKey
from paperwake.shared.hashed_keys import DEFAULT_SOURCE
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis


class Scope(StrEnum):
    papers = "papers"
    subscribers = "subscribers"
    events = "events"
    feeds = "feeds"
    admin = "admin"


PLATFORM_SCOPES: list[Scope] = [scope for scope in Scope if scope is not Scope.admin]
API_KEY_ID_LENGTH = 8


class ApiKeyStore:
    def __init__(self, redis: Redis, operator_key: str) -> None:
        self._redis = redis
        self._operator_digest = _hash_secret(operator_key)

    async def authenticate_key(self, secret: str) -> ApiKey | None:
        if hmac.compare_digest(digest := _hash_secret(secret), self._operator_digest):
            return ApiKey(name="operator", source=DEFAULT_SOURCE, scopes=[Scope.admin])
        serialized_key = await self._redis.hget(keys.API_KEYS, digest)
        return ApiKey.FromString(serialized_key) if serialized_key else None

    async def create_key(self, name: str, source: str, scopes: list[Scope]) -> tuple[str, str]:
        """Store a new key and return its id and its secret."""
        secret = f"pw_{secrets.token_urlsafe(32)}"
        key = ApiKey(name=name, source=source, scopes=sorted(set(scopes)), created_at=time.time())
        await self._redis.hset(keys.API_KEYS, _hash_secret(secret), key.SerializeToString())
        return _hash_secret(secret)[:API_KEY_ID_LENGTH], secret

    async def list_keys(self) -> dict[str, ApiKey]:
        """Return the keys by id, oldest first."""
        keys_by_digest = await self._load_keys()
        sorted_digests = sorted(
            keys_by_digest, key=lambda digest: keys_by_digest[digest].created_at
        )
        return {digest[:API_KEY_ID_LENGTH]: keys_by_digest[digest] for digest in sorted_digests}

    async def revoke_keys(self, id_or_name: str) -> int:
        keys_by_digest = await self._load_keys()
        matching_digests = [
            digest
            for digest, key in keys_by_digest.items()
            if id_or_name in (digest[:API_KEY_ID_LENGTH], key.name)
        ]
        return (
            int(await self._redis.hdel(keys.API_KEYS, *matching_digests)) if matching_digests else 0
        )

    async def _load_keys(self) -> dict[str, ApiKey]:
        serialized_keys = await self._redis.hgetall(keys.API_KEYS)
        return {
            digest.decode(): ApiKey.FromString(value) for digest, value in serialized_keys.items()
        }


def _hash_secret(secret: str) -> str:
    """Return the SHA-256 hex digest. `secret` is long and random, so it needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
