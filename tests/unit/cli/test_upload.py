import json
import threading

import pytest

from paperwake.cli.api_client import upload
from paperwake.cli.api_client.upload import upload_files
from paperwake.gateway.batch_parsing import parse_record_batch
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction


class FakeGateway:
    def __init__(self, after_ingest=lambda: None):
        self.transaction = CatalogueTransaction(1.7e9)
        self.after_ingest = after_ingest

    def post(self, path, content, params, headers):
        statuses = self.transaction.ingest_records(
            [record for _, record in parse_record_batch(content, "lib")], True
        )
        self.after_ingest()
        return {"results": [{"status": status} for status in statuses]}


@pytest.fixture
def papers_path(tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "UPLOAD_BATCH_LINES", 10)
    lines = (json.dumps({"id": f"p{index}", "title": f"Paper {index}"}) for index in range(45))
    path = tmp_path / "papers.jsonl"
    path.write_text("\n".join(lines))
    return path


def test_rerun_of_interrupted_import_stores_only_remaining_records(papers_path):
    def interrupt_after_two_batches():
        if len(gateway.transaction.work_resolver.previous_states) == 20:
            raise KeyboardInterrupt

    gateway = FakeGateway(interrupt_after_two_batches)
    with pytest.raises(KeyboardInterrupt):
        upload_files(gateway, [papers_path], {})
    gateway.after_ingest = lambda: None
    gateway.transaction.work_resolver.previous_states.clear()
    assert str(upload_files(gateway, [papers_path], {})) == "Records: 25 added, 20 unchanged."
    assert len(gateway.transaction.build_wal_record(1).work_events) == 25


def test_exactly_one_batch_is_prefetched_during_upload(papers_path, monkeypatch):
    entries_read = []
    condition = threading.Condition()
    original_read_records = upload.read_records

    def read_and_track_records(stream):
        for entry in original_read_records(stream):
            with condition:
                entries_read.append(entry)
                condition.notify()
            yield entry

    def wait_for_prefetch():
        expected_count = min(len(gateway.transaction.work_resolver.previous_states) + 10, 45)
        with condition:
            assert condition.wait_for(lambda: len(entries_read) == expected_count, timeout=30)

    monkeypatch.setattr(upload, "read_records", read_and_track_records)
    gateway = FakeGateway(wait_for_prefetch)
    assert str(upload_files(gateway, [papers_path], {})) == "Records: 45 added."


def test_unexpected_read_error_propagates(papers_path, monkeypatch):
    def read_records_then_fail(stream):
        yield from enumerate([b'{"id": "a"}'] * 15)
        raise MemoryError

    monkeypatch.setattr(upload, "read_records", read_records_then_fail)
    with pytest.raises(MemoryError):
        upload_files(FakeGateway(), [papers_path], {})
