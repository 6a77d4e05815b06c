"""The interface of a replica's read model, and the stored tables from which it is built."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Subscriber, Work
from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.dead_letters import WORKS_TABLE
from paperwake.shared.messaging.quarantine import RowValue
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import open_work_table


class ReadModel(Protocol):
    """In-memory state. Each `apply_*` method ignores revisions older than those applied."""

    needs_all_interactions: bool  # False if it needs only those of its shard's users

    def apply_works(self, works: Sequence[Work]) -> None: ...

    def apply_subscribers(self, subscribers: Sequence[Subscriber]) -> None: ...

    def apply_interactions(self, histories: Sequence[InteractionHistory]) -> None: ...

    def warm_up(self) -> None:
        """Run sample queries, so that no caller waits for kernels to load or indexes to build."""


class RowStore(Protocol):
    def scan_values(self) -> AsyncIterator[Sequence[RowValue]]: ...

    async def get_many(self, row_keys: Iterable[int], /) -> Mapping[int, RowValue]: ...


@dataclass(frozen=True)
class ReadModelTable:
    name: str
    open_store: Callable[[Redis], RowStore]
    hash_names: Sequence[Callable[[int], str]]  # by bucket; together they hold every row's key
    extract_values: Callable[[Sequence[Change]], Sequence[RowValue]]
    apply_values: Callable[[ReadModel, Sequence[Any]], None]
    is_sharded: Callable[[ReadModel], bool]


READ_MODEL_TABLES = (
    ReadModelTable(
        name=WORKS_TABLE,
        open_store=open_work_table,
        hash_names=[keys.get_work_table_key],
        extract_values=lambda changes: [
            change.work.work for change in changes if change.HasField("work")
        ],
        apply_values=lambda read_model, works: read_model.apply_works(works),
        is_sharded=lambda _: False,
    ),
    ReadModelTable(
        name="interactions",
        open_store=InteractionStore,
        hash_names=[keys.get_interaction_snapshot_table_key, keys.get_interaction_delta_table_key],
        extract_values=lambda changes: [
            change.interaction_history
            for change in changes
            if change.HasField("interaction_history")
        ],
        apply_values=lambda read_model, histories: read_model.apply_interactions(histories),
        is_sharded=lambda read_model: not read_model.needs_all_interactions,
    ),
    ReadModelTable(
        name="subscribers",
        open_store=lambda redis: SubscriberRepository(redis).table,
        hash_names=[keys.get_subscriber_table_key],
        extract_values=lambda changes: [
            change.subscriber for change in changes if change.HasField("subscriber")
        ],
        apply_values=lambda read_model, subscribers: read_model.apply_subscribers(subscribers),
        is_sharded=lambda _: True,
    ),
)
