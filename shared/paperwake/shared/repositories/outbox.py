"""Each subscriber's pending alerts, unsent email, consumed alerts and delivery log."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from paperwake.proto.v1.events_pb2 import Alert
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail
from paperwake.shared.email.delivery_status import OutboxState
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedTable

MAX_PENDING_ALERTS = 2000  # per subscriber, evicting the oldest; far more than a week's alerts
MAX_CONSUMED_ALERTS = 20_000  # applies separately to the emailed works and to the skipped works
MAX_DELIVERY_LOG_EMAILS = 60  # retained for their rating pages

# A repeated alert adds 1 ms to the pending alert's score, which `_COMMIT_DIGEST_SCRIPT` detects.
_ADD_ALERTS_SCRIPT = """
for i = 3, #ARGV do
  if not redis.call('ZSCORE', KEYS[2], ARGV[i])
      and redis.call('ZADD', KEYS[1], 'NX', ARGV[1], ARGV[i]) == 0 then
    redis.call('ZINCRBY', KEYS[1], 0.001, ARGV[i])
  end
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[2] - 1)
"""
# Atomic, so a work leaves `pending` exactly when its email exists. Returns 0 if another notifier
# committed first. From index 5, ARGV holds pairs of a work and either 'mailed' or the work's score
# in `pending` when it was evaluated. A work that was alerted again since then stays pending.
_COMMIT_DIGEST_SCRIPT = """
local pending, alerted, outbox, skipped = unpack(KEYS)
local subscriber, email, now, max_consumed = unpack(ARGV, 1, 4)
if redis.call('HEXISTS', outbox, subscriber) == 1 then return 0 end
local stale = false
for i = 5, #ARGV, 2 do
  if redis.call('ZSCORE', alerted, ARGV[i]) then
    stale = redis.call('ZREM', pending, ARGV[i])  -- a backup may have captured it in both sets
  end
end
if stale then return 0 end
for i = 5, #ARGV, 2 do
  local work, outcome = ARGV[i], ARGV[i + 1]
  if outcome == 'mailed' then
    redis.call('ZADD', alerted, now, work)
    redis.call('ZREM', pending, work)
  elseif tonumber(redis.call('ZSCORE', pending, work) or -1) == tonumber(outcome) then
    redis.call('ZADD', skipped, now, work)
    redis.call('ZREM', pending, work)
  end
end
redis.call('ZREMRANGEBYRANK', alerted, 0, -max_consumed - 1)
redis.call('ZREMRANGEBYRANK', skipped, 0, -max_consumed - 1)
if email ~= '' then redis.call('HSET', outbox, subscriber, email) end
return 1
"""
# Replaces or removes an email only if it is still the one that the caller read.
_REPLACE_EMAIL_SCRIPT = """
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return end
if ARGV[3] ~= '' then return redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[4])
"""
# A script waits for Redis's replicas, so no email is sent that a failover could create again.
_GET_REPLICATED_EMAIL_SCRIPT = "return redis.call('HGET', KEYS[1], ARGV[1])"


class Outbox:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._delivery_logs = VersionedTable(redis, keys.get_delivery_log_table_key, DeliveryLog)
        self._add_alerts_script = redis.script(_ADD_ALERTS_SCRIPT)
        self._commit_digest_script = redis.script(_COMMIT_DIGEST_SCRIPT)
        self._replace_email_script = redis.script(_REPLACE_EMAIL_SCRIPT)

    async def add_alerts(self, alerts: Sequence[Alert], now: float) -> None:
        pipeline = self._redis.pipeline()
        for alert in alerts:
            redis_keys = [
                keys.get_pending_alerts_key(alert.subscriber),
                keys.get_alerted_works_key(alert.subscriber),
            ]
            await self._add_alerts_script(
                redis_keys, [now, MAX_PENDING_ALERTS, *alert.works], client=pipeline
            )
        await pipeline.execute()

    async def get_states(self, subscriber_keys: Sequence[int]) -> dict[int, OutboxState]:
        pipeline = self._redis.pipeline()
        for key in subscriber_keys:
            pipeline.zrange(keys.get_pending_alerts_key(key), 0, -1, withscores=True)
            pipeline.hget(keys.get_outbox_key(key), key).hget(keys.get_last_email_key(key), key)
        responses = await pipeline.execute()
        return {
            key: OutboxState(
                [int(work) for work, _ in pending_alerts],
                pending_alerts[0][1] if pending_alerts else 0,
                email and DigestEmail.FromString(email),
                float(last_email_at or 0),
                [queued_at for _, queued_at in pending_alerts],
            )
            for key, pending_alerts, email, last_email_at in zip(
                subscriber_keys, responses[::3], responses[1::3], responses[2::3], strict=True
            )
        }

    async def count_unsent_emails(self) -> int:
        """Return the number of committed emails that the SMTP server has not yet accepted."""
        pipeline = self._redis.pipeline()
        for bucket in range(keys.BUCKET_COUNT):
            pipeline.hlen(keys.get_outbox_key(bucket))
        return int(sum(await pipeline.execute()))

    async def get_consumed_time(self, key: int, works: Sequence[int]) -> float:
        """Return the latest Unix time at which an alert for one of `works` was consumed.

        An alert is consumed when it is emailed or skipped. Returns 0 if none is recorded.
        """
        pipeline = self._redis.pipeline()
        pipeline.zmscore(keys.get_alerted_works_key(key), works).zmscore(
            keys.get_skipped_works_key(key), works
        )
        return float(max(score or 0 for scores in await pipeline.execute() for score in scores))

    async def get_delivery_log(self, key: int) -> DeliveryLog:
        return await self._delivery_logs.get_or_default(key)

    async def append_delivery_logs(
        self, subscriber_keys: Sequence[int], get_entry: Callable[[int], DeliveryLog]
    ) -> None:
        def append_entry(key: int, _revision: int, delivery_log: DeliveryLog) -> None:
            delivery_log.MergeFrom(get_entry(key))
            del delivery_log.sent_emails[:-MAX_DELIVERY_LOG_EMAILS]

        await self._delivery_logs.update_values(subscriber_keys, append_entry)

    async def commit_digests(
        self, states: Mapping[int, OutboxState], emails: Mapping[int, DigestEmail], now: float
    ) -> None:
        """Store `emails` and consume the alerts in `states`. A skipped work may alert again."""
        pipeline = self._redis.pipeline()
        for key, state in states.items():
            email = emails.get(key, DigestEmail())
            outcomes: dict[int, float | str] = {}
            if not email.truncated:
                outcomes |= zip(state.pending_works, state.queued_at, strict=True)
            outcomes |= dict.fromkeys(email.works, "mailed")
            arguments = [
                key,
                _serialize_email(email),
                now,
                MAX_CONSUMED_ALERTS,
                *chain(*outcomes.items()),
            ]
            redis_keys = [
                keys.get_pending_alerts_key(key),
                keys.get_alerted_works_key(key),
                keys.get_outbox_key(key),
                keys.get_skipped_works_key(key),
            ]
            await self._commit_digest_script(redis_keys, arguments, client=pipeline)
        await pipeline.execute()

    async def replace_email(
        self, key: int, email: DigestEmail, replacement: DigestEmail | None
    ) -> None:
        """Replace `email` if it is still stored. A `replacement` of None removes it."""
        await self._replace_email_script(
            [keys.get_outbox_key(key), keys.get_last_email_key(key)],
            [key, _serialize_email(email), _serialize_email(replacement), time.time()],
        )

    async def get_unsent_emails(
        self, subscriber_keys: Sequence[int]
    ) -> dict[int, DigestEmail | None]:
        pipeline = self._redis.pipeline()
        for key in subscriber_keys:
            await self._redis.script(_GET_REPLICATED_EMAIL_SCRIPT)(
                [keys.get_outbox_key(key)], [key], client=pipeline
            )
        serialized_emails = zip(subscriber_keys, await pipeline.execute(), strict=True)
        return {key: email and DigestEmail.FromString(email) for key, email in serialized_emails}

    async def discard_pending(self, key: int, include_history: bool) -> None:
        pipeline = self._redis.pipeline()
        pipeline.delete(keys.get_pending_alerts_key(key)).hdel(keys.get_outbox_key(key), key)
        if include_history:
            pipeline.delete(keys.get_alerted_works_key(key), keys.get_skipped_works_key(key)).hdel(
                keys.get_last_email_key(key), key
            )
            await self._delivery_logs.delete_rows([key])
        await pipeline.execute()


def _serialize_email(email: DigestEmail | None) -> bytes:
    return email.SerializeToString() if email else b""
