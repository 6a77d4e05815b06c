"""The queue of transactional emails, which contain a confirmation or sign-in link."""

from paperwake.proto.v1.state_pb2 import TransactionalEmail
from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue

_ENQUEUE_EMAIL_SCRIPT = """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])
"""


class TransactionalEmailQueue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.queue = WorkQueue(redis, keys.TRANSACTIONAL_EMAIL_QUEUE)

    async def enqueue_email(self, email: TransactionalEmail, due_at: float | None = None) -> None:
        arguments = [hash_to_key(email.id), email.SerializeToString(), due_at or email.created_at]
        await self._redis.script(_ENQUEUE_EMAIL_SCRIPT)(
            [keys.TRANSACTIONAL_EMAILS, keys.TRANSACTIONAL_EMAIL_QUEUE], arguments
        )

    async def get_email(self, key: int) -> TransactionalEmail | None:
        serialized = await self._redis.hget(keys.TRANSACTIONAL_EMAILS, key)
        return TransactionalEmail.FromString(serialized) if serialized else None

    async def delete_email(self, key: int) -> None:
        await self._redis.hdel(keys.TRANSACTIONAL_EMAILS, key)
