"""The consumer of the `alerts` stream."""

import time

from paperwake.notifier.workers import schedule_deliveries
from paperwake.proto.v1.events_pb2 import Alert
from paperwake.shared.email.cadence import get_next_email_time
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository

ALERT_CONSUMER_BATCH_SIZE = 1024


class AlertHandler:
    def __init__(
        self,
        subscribers: SubscriberRepository,
        outbox: Outbox,
        delivery_queue: WorkQueue,
        default_hour: int,
    ) -> None:
        self._subscribers = subscribers
        self._outbox = outbox
        self._delivery_queue = delivery_queue
        self._default_hour = default_hour

    async def enqueue_alerts(self, alerts: list[Alert]) -> None:
        """Store the `alerts` of active subscribers as pending, and schedule their delivery."""
        subscribers = await self._subscribers.get_active(alert.subscriber for alert in alerts)
        now = time.time()
        await self._outbox.add_alerts(
            [alert for alert in alerts if alert.subscriber in subscribers], now
        )
        # These times are lower bounds. `DigestScheduler` postpones a delivery that is not yet due.
        due_times = {
            key: get_next_email_time(subscriber, now, last_email_at=0, hour=self._default_hour)
            for key, subscriber in subscribers.items()
        }
        await schedule_deliveries(self._delivery_queue, due_times)
