import asyncio
import os
import signal
import stat

from paperwake.cli.backups.create import create_backup
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import connect_redis
from tests.support.catalogues import make_person_key
from tests.support.feeds import assert_same_feeds
from tests.support.portal import PortalClient
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import run_system


def get_system_state(system, readers):
    system.wait_for_empty_backlog()
    return {
        "subscribers": system.client.get("subscribers"),
        "everything": [
            PortalClient(system, reader).http.get("/export").json() for reader in readers
        ],
        "model": system.client.get("model"),
        "keys": system.client.get("keys"),
    }


def test_a_restored_system_is_the_same_and_sends_nothing_again(empty_system, tmp_path):
    readers = SAMPLE_AUTHOR_IDS[:4]
    backup_path = tmp_path / "paperwake.backup"
    empty_system.load_catalogue(SAMPLE_PAPERS, readers)
    empty_system.create_source_client("library")
    empty_system.client.post(
        "feedback", json=[{"author": readers[0], "paper": SAMPLE_PAPERS[-1]["id"]}]
    )
    empty_system.push_papers(sent_paper := make_relevant_paper(readers[0], "sent"))
    empty_system.flush_digests()
    empty_system.push_papers(pending_paper := make_relevant_paper(readers[0], "waiting"))
    expected_state = get_system_state(empty_system, readers)
    feeds = empty_system.get_feeds(readers)
    assert expected_state["everything"][0]["mail"]
    empty_system.run_cli("backup", backup_path)
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600

    (truncated_path := tmp_path / "cut").write_bytes(backup_path.read_bytes()[:-100])
    assert (
        "not a whole paperwake backup"
        in empty_system.run_cli("restore", truncated_path, "--replace", status=1).stderr
    )
    assert "add --replace" in empty_system.run_cli("restore", backup_path, status=1).stderr
    with run_system(tmp_path / "elsewhere") as restored_system:
        restored_system.push_papers(make_relevant_paper(readers[0], "replaced"))
        assert "unsubscribes" in restored_system.run_cli("restore", backup_path, "--replace").stdout
        assert get_system_state(restored_system, readers) == expected_state
        assert_same_feeds(restored_system.get_feeds(readers), feeds)
        assert "held" in restored_system.run_cli("digest", "--now", status=1).stderr
        assert restored_system.push_papers(sent_paper) == ["unchanged"]
        subscriber_key = make_person_key(readers[1])
        restored_system.redis.zadd(keys.get_alerted_works_key(subscriber_key), {7: 1})
        restored_system.client.delete(f"subscribers/{readers[1]}")
        assert not restored_system.redis.exists(keys.get_alerted_works_key(subscriber_key)), (
            "a deletion does not wait for the mail"
        )
        restored_system.run_cli("mail", "resume")
        restored_system.flush_digests()
        assert not restored_system.smtp_server.find_emails_with_paper(sent_paper["title"])
        assert [
            m["To"]
            for m in restored_system.smtp_server.find_emails_with_paper(pending_paper["title"])
        ].count(f"{readers[0]}@example.org") == 1


class InterruptedRedis:
    """Calls `interrupt` once, after the backup has read `last_key`."""

    def __init__(self, redis, last_key, interrupt):
        self._redis = redis
        self._last_key = last_key
        self._interrupt = interrupt

    def __getattr__(self, name):
        return getattr(self._redis, name)

    async def hscan(self, subscriber_key, *arguments, **options):
        page = await self._redis.hscan(subscriber_key, *arguments, **options)
        if subscriber_key == self._last_key:
            self._last_key = None
            await asyncio.to_thread(self._interrupt)
        return page


def dump_catalogue(system):
    """Works are compared by revision, since protobuf serializes their maps in no fixed order."""
    tables = {
        subscriber_key: system.redis.hgetall(subscriber_key)
        for subscriber_key in system.redis.scan_iter("{w*", _type="hash")
    }
    for subscriber_key, rows in tables.items():
        if subscriber_key.endswith(b":works"):
            tables[subscriber_key] = {field: value[:8] for field, value in rows.items()}
    return tables


async def test_pushes_during_a_backup_succeed_and_are_restored(empty_system, tmp_path):
    reader = SAMPLE_AUTHOR_IDS[0]
    backup_path = tmp_path / "paperwake.backup"
    pending = make_relevant_paper(reader, "pending")
    concurrent = make_relevant_paper(reader, "concurrent")
    empty_system.load_catalogue(SAMPLE_PAPERS, [reader])
    classifier = empty_system.get_child_pid("serve classifier")
    os.kill(classifier, signal.SIGSTOP)
    # This paper is classified, under its old revision, only after its table was copied.
    empty_system.push_papers(pending)
    statuses = []

    def change_catalogue():
        os.kill(classifier, signal.SIGCONT)
        revised = SAMPLE_PAPERS[0] | {"abstract": "Revised during the backup."}
        statuses.extend(
            empty_system.push_papers(
                concurrent, revised, {"id": SAMPLE_PAPERS[1]["id"], "deleted": True}
            )
        )
        empty_system.wait_for_empty_backlog()

    redis = connect_redis(empty_system.data_directory.read_variables()["PAPERWAKE_REDIS_URL"])
    try:
        last_key = max(dump_catalogue(empty_system)).decode()
        await create_backup(InterruptedRedis(redis, last_key, change_catalogue), backup_path)
    finally:
        os.kill(classifier, signal.SIGCONT)
        await redis.aclose()
    assert statuses == ["added", "revised", "deleted"]
    expected_catalogue = dump_catalogue(empty_system)

    empty_system.run_cli("restore", backup_path, "--replace")
    empty_system.run_cli("mail", "resume")
    empty_system.flush_digests()
    assert dump_catalogue(empty_system) == expected_catalogue
    assert [
        len(empty_system.smtp_server.find_emails_with_paper(paper["title"]))
        for paper in (pending, concurrent)
    ] == [1, 1]
