"""The services from the gateway's catalogue writer to the ranker, in one process, on a real Redis.

Only the transport differs from a deployment: `process_backlog` reads the streams instead of the
consumers, and the ranker calls the read models directly.
"""

import asyncio
import re
import time
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

from paperwake.classifier.service import Classifier
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.graph_walk.read_model import GraphReadModel
from paperwake.profiler.read_model import ProfileReadModel
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.events_pb2 import Alert, Change, WorkChanged
from paperwake.proto.v1.ranker_pb2 import SelectDigestPapersRequest
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.ranker.feed_store import FeedStore
from paperwake.ranker.handlers import ChangeHandler
from paperwake.ranker.scoring_client import ScorerFactory
from paperwake.ranker.servicer import FeedServicer
from paperwake.shared.hashed_keys import PUBLIC_SOURCE, compute_person_key, compute_user_key
from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    NOTIFIER_GROUP,
    RANKER_GROUP,
    STREAM_PAYLOAD_FIELD,
)
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.redis import keys
from paperwake.shared.redis.versioned_table import VersionedRow
from paperwake.shared.repositories.ranker_queues import RankerQueues
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.settings import Settings
from tests.support.catalogues import make_record

DRAIN_TIMEOUT_SECONDS = 60


def build_stub(read_model, *rpc_names):
    """Return a fake gRPC stub whose RPCs call the snake_case methods of `read_model`."""

    async def call_method(method, request, **_options):
        return method(request)

    def get_method(rpc_name):
        return getattr(read_model, re.sub(r"(?<!^)(?=[A-Z])", "_", rpc_name).lower())

    return SimpleNamespace(**{name: partial(call_method, get_method(name)) for name in rpc_names})


class Pipeline:
    def __init__(self, redis):
        self.redis = redis
        self._catalogue_writer = CatalogueWriter(redis)
        self.heartbeat = Heartbeat()
        self.alerts = []
        self._graph_read_model = GraphReadModel(load_default_model())
        self._profile_read_model = ProfileReadModel(load_default_model(), ConceptTreeOptions())
        settings = Settings(secret="s" * 32)
        self.context = ServiceContext(
            settings, 0, redis, "test", self.heartbeat, asyncio.TaskGroup()
        )
        scorer_factory = ScorerFactory(self.context)
        scorer_factory.graph_stub = build_stub(
            self._graph_read_model,
            "GetCandidateUsers",
            "GetExplicitMatches",
            "ComputeFeatures",
            "GetEvidence",
            "GetAffectedEntities",
            "ListEligiblePapers",
        )
        scorer_factory.profiler_stub = build_stub(
            self._profile_read_model,
            "GetCandidateUsers",
            "ComputeFeatures",
            "GetEvidence",
            "AssignInterests",
        )
        queues = RankerQueues(redis, 0)
        feed_store = FeedStore(redis, settings.feed_size, queues)
        self._classifier = Classifier(self.context, lambda texts: [b""] * len(texts))
        self._change_handler = ChangeHandler(self.context, scorer_factory, feed_store, queues)
        self._feed_servicer = FeedServicer(self.context, scorer_factory, feed_store)

    async def subscribe_author(self, source, author, since=0):
        """Subscribe the public author id `author` in `source`, and return the subscriber key."""
        subscriber = Subscriber(
            key=compute_user_key(source, author),
            revision=1,
            source=source,
            author=author,
            email="reader@example.org",
            people=[compute_person_key(PUBLIC_SOURCE, author)],
            since=since,
        )
        await SubscriberRepository(self.redis).table.put_if_newer(
            [VersionedRow(subscriber.key, 1, subscriber)]
        )
        for read_model in self._graph_read_model, self._profile_read_model:
            read_model.apply_subscribers([subscriber])
        return subscriber.key

    async def push_records(self, source, *records, backfill=False):
        parsed_records = [make_record(fields, source) for fields in records]
        await self._catalogue_writer.run_transaction(
            lambda transaction: transaction.ingest_records(parsed_records, backfill)
        )

    async def process_backlog(self):
        if work_events := await self._read_events(CLASSIFIER_GROUP, WorkChanged):
            await self._classifier.handle_events(work_events)
        if changes := await self._read_events(RANKER_GROUP, Change):
            for read_model in self._graph_read_model, self._profile_read_model:
                read_model.apply_works([change.work.work for change in changes])
            await self._change_handler.handle_changes(changes)
        deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
        while await self.redis.exists(
            keys.FULL_REBUILD_QUEUE, keys.REBUILD_QUEUE, keys.RESCORE_QUEUE
        ):
            assert time.monotonic() < deadline, (
                f"the ranker's queues are not empty after {DRAIN_TIMEOUT_SECONDS} s"
            )
            await self._change_handler.process_queues()
        self.alerts += await self._read_events(NOTIFIER_GROUP, Alert)

    async def select_digest_papers(self):
        """Process the backlog, and return the (subscriber, work) key pairs selected for email."""
        await self.process_backlog()
        pending_works = defaultdict(set)
        for alert in self.alerts:
            pending_works[alert.subscriber].update(alert.works)
        request = SelectDigestPapersRequest()
        for subscriber, works in pending_works.items():
            request.pending_alerts.add(subscriber=subscriber, works=works, limit=100)
        feeds = (await self._feed_servicer.SelectDigestPapers(request, None)).feeds
        return {
            (subscriber, work)
            for subscriber, feed in zip(pending_works, feeds, strict=True)
            for work in feed.works
        }

    async def _read_events(self, group, message_type):
        response = await self.redis.xreadgroup(group.name, "test", {group.stream: ">"}, noack=True)
        return [
            message_type.FromString(fields[STREAM_PAYLOAD_FIELD])
            for _, entries in response
            for _, fields in entries
        ]
