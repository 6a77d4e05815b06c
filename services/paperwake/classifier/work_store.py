"""Classified works in Redis: computing them from work clusters, and publishing them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.events_pb2 import Change, ClassifiedWork
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.recommender.text.feature_extraction import (
    classify_works,
    extract_work_features,
    get_record_text,
)
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.records.work_clusters import get_active_records, merge_records
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.model_registry import ModelRegistry

EmbedFunction = Callable[[Sequence[str]], list[bytes]]


class WorkStore:
    def __init__(
        self,
        redis: Redis,
        work_table: VersionedTable[Work],
        model_registry: ModelRegistry,
        embed_texts: EmbedFunction,
    ) -> None:
        self._redis = redis
        self._work_table = work_table
        self._model_registry = model_registry
        self._embed_texts = embed_texts
        self._text_models: dict[int, TextModel] = {}  # only the most recently used version

    def get_text_model(self, model_version: int) -> TextModel:
        """`model_version` must be the version that `compute_works` used last."""
        return self._text_models[model_version]

    async def list_keys_without_embedding(self) -> list[int]:
        return await self._work_table.list_indexed_keys()

    async def compute_works(
        self, cluster_rows: Mapping[int, VersionedRow[WorkCluster]]
    ) -> dict[int, Work]:
        """Return each cluster's terms, embedding and concepts by work key, without storing them."""
        model = await self._model_registry.load_active_model()
        stored_works = await self._work_table.get_many(cluster_rows)
        if model.version not in self._text_models:
            self._text_models = {model.version: TextModel(model.text)}
        text_model = self._text_models[model.version]

        def compute_features() -> dict[int, Work]:
            works = {key: extract_work_features(*row) for key, row in cluster_rows.items()}
            # Most revisions do not change the text, so the stored embedding can be reused.
            for key, stored_work in stored_works.items():
                if stored_work.terms == works[key].terms:
                    works[key].embedding = stored_work.embedding
            works_to_embed = [
                work for work in works.values() if not work.deleted and not work.embedding
            ]
            texts = [
                get_record_text(merge_records(get_active_records(cluster_rows[work.key].value)))
                for work in works_to_embed
            ]
            for work, embedding in zip(works_to_embed, self._embed_texts(texts), strict=True):
                work.embedding = embedding
            concepts_per_work = classify_works(list(works.values()), text_model, model.version)
            for work, concepts in zip(works.values(), concepts_per_work, strict=True):
                work.concepts.CopyFrom(concepts)
            return works

        return await asyncio.to_thread(compute_features)

    async def publish_changes(self, changes: list[ClassifiedWork]) -> None:
        """Store the works, then append `changes` to the stream. Replicas rely on this order."""
        await self._work_table.put_if_newer(
            [VersionedRow(change.work.key, change.work.revision, change.work) for change in changes]
        )
        await publish_events(self._redis, keys.CHANGES, [Change(work=change) for change in changes])
