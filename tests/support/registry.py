"""The gateway's transactions and the classifier's feature extraction, without Redis."""

from datetime import UTC, datetime

from paperwake.gateway.entity_resolution.identity_map import IdentityMap, resolve_key
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.proto.v1.registry_pb2 import BlockingIndex, Person, WorkCluster
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.text.feature_extraction import extract_work_features
from paperwake.shared.records.work_clusters import get_cluster_author_keys
from tests.support.catalogues import make_record


class InMemoryCatalogueWriter:
    """Runs each transaction against the serialized rows that earlier transactions wrote."""

    def __init__(self):
        self.tables = {WorkCluster: {}, Person: {}, BlockingIndex: {}}
        self.now = datetime(2024, 5, 9, 12, tzinfo=UTC).timestamp()
        self.paper_count = 0
        self.sequence_number = 0
        self.catalogue = Catalogue()
        self.trusted_sources = set()

    def run_transaction(self, operation):
        """Advance `now` by one second, commit `operation(transaction)` and return its result."""
        self.now += 1
        self.sequence_number += 1
        identity_maps = map(self._create_identity_map, self.tables)
        self.last_transaction = CatalogueTransaction(self.now, *identity_maps, self.trusted_sources)
        result = operation(self.last_transaction)
        self.last_wal_record = self.last_transaction.build_wal_record(self.sequence_number)
        self._apply_wal_record(self.last_wal_record)
        return result

    def push_records(self, *records, source="default", backfill=False, from_registry=False):
        parsed_records = [make_record(fields, source) for fields in records]
        return self.run_transaction(
            lambda transaction: transaction.ingest_records(parsed_records, backfill, from_registry)
        )

    def resolve_work_key(self, id_, source="default"):
        clusters = self.last_transaction.work_resolver.clusters
        return resolve_key(clusters, compute_work_key(source, id_))

    def get_cluster(self, id_, source="default"):
        return self.last_transaction.work_resolver.clusters[self.resolve_work_key(id_, source)]

    def get_author_key(self, id_, author_index=0, source="default"):
        return get_cluster_author_keys(self.get_cluster(id_, source))[author_index]

    def list_alertable_keys(self):
        """Return the keys of the works whose events in the last transaction are alertable."""
        return [event.key for event in self.last_wal_record.work_events if event.alertable_since]

    def _create_identity_map(self, message_type):
        table = self.tables[message_type]

        def load_rows(keys):
            return {key: message_type.FromString(table[key]) for key in keys if key in table}

        return IdentityMap(message_type, load_rows)

    def _apply_wal_record(self, wal_record):
        changed_rows = wal_record.work_clusters, wal_record.people, wal_record.blocking_indexes
        for table, rows in zip(self.tables.values(), changed_rows, strict=True):
            table |= {key: row.SerializeToString() for key, row in rows.items()}
        self.paper_count += wal_record.paper_count_delta
        clusters = wal_record.work_clusters
        self.catalogue.apply_works(
            [
                extract_work_features(event.key, self.sequence_number, clusters[event.key])
                for event in wal_record.work_events
            ]
        )
