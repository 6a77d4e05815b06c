"""Consumer of the `papers` stream: classifies each changed work and publishes the result."""

from paperwake.classifier.work_store import WorkStore
from paperwake.proto.v1.events_pb2 import ClassifiedWork, WorkChanged
from paperwake.shared.repositories.works import WorkRepository


class WorkChangedHandler:
    def __init__(self, work_repository: WorkRepository, work_store: WorkStore) -> None:
        self._work_repository = work_repository
        self._work_store = work_store

    async def handle_events(self, events: list[WorkChanged]) -> None:
        cluster_rows = await self._work_repository.table.get_rows(event.key for event in events)
        works = await self._work_store.compute_works(cluster_rows)
        changes = [
            ClassifiedWork(
                work=works[event.key],
                alertable_since=event.alertable_since,
                previous_author_keys=event.previous_author_keys,
                trace_context=event.trace_context if event.HasField("trace_context") else None,
            )
            for event in events
        ]
        await self._work_store.publish_changes(changes)
