"""Synthetic rows in format 2, which keyed a user by their author's first identifier."""

import pytest

from paperwake.gateway.subscriptions.bulk_subscribe import Enrolling, SubscriptionManager
from paperwake.gateway.subscriptions.user_lookup import UserLookup
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_ACTIVE,
    STANDING_DELETED,
    STANDING_SUSPENDED,
    STANDING_UNSUBSCRIBED,
    VERDICT_SAVED,
    InteractionHistory,
    Subscriber,
)
from paperwake.proto.v1.registry_pb2 import Person
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail, Heartbeat
from paperwake.shared.errors import TransientError
from paperwake.shared.hashed_keys import compute_person_key, compute_user_key, hash_to_key
from paperwake.shared.migrations.accounts import migrate_accounts
from paperwake.shared.migrations.startup_checks import CURRENT_SCHEMA_VERSION, migrate_schema
from paperwake.shared.observability import heartbeats
from paperwake.shared.redis import keys
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.author_lookup import AuthorLookup
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository
from tests.support.catalogues import make_record

SOURCE = "default"
ORCID = "0000-0002-1825-0097"


async def store_subscriber(redis, key_id, author, email, **fields):
    key = compute_user_key(SOURCE, key_id)
    row = Subscriber(key=key, revision=1, source=SOURCE, author=author, email=email, since=1)
    row.MergeFrom(Subscriber(salt=5, feed_salt=6, **fields))
    await VersionedTable(redis, keys.get_subscriber_table_key, Subscriber).put_if_newer(
        [VersionedRow(key, 1, row)]
    )
    await redis.sadd(keys.get_address_index_key(hash_to_key("address", email)), key)
    return key


async def store_person(redis, source, *ids, names=()):
    canonical_key, *alias_keys = (compute_person_key(source, id_) for id_ in ids)
    person = Person(identifiers=[{"source": source, "id": id_} for id_ in ids], names=names)
    rows = [
        VersionedRow(canonical_key, 1, person),
        *(VersionedRow(key, 1, Person(canonical_key=canonical_key)) for key in alias_keys),
    ]
    await AuthorLookup(redis).people.put_if_newer(rows)


async def import_authors(redis, authors):
    record = make_record({"id": "1", "title": "Tides", "authors": authors}, SOURCE)
    await CatalogueWriter(redis).run_transaction(
        lambda transaction: transaction.ingest_records([record], backfill=True)
    )


async def migrate_twice(redis):
    await redis.set(keys.SCHEMA_VERSION, 2)
    await migrate_schema(redis)
    await migrate_accounts(redis)  # the rerun after a crash


async def get_addresses(redis, *ids):
    users = await UserLookup(redis).find_by_exact_id(SOURCE, ids)
    return [user.subscriber and user.subscriber.email for user in users]


async def test_each_id_still_resolves_to_the_account_that_it_subscribed(redis):
    await store_person(redis, SOURCE, "a1")
    await store_subscriber(redis, "a1", "Ada van Dijk", "ada@example.org")
    await store_person(redis, SOURCE, "eve", "li")
    await store_subscriber(redis, "eve", "li", "li@example.org")
    await store_subscriber(redis, "b1", "b1", "bo@example.org")
    await store_subscriber(redis, "b2", "b2", "bo@example.org", standing=3)
    await migrate_twice(redis)
    assert await get_addresses(redis, "Ada van Dijk", "a1") == ["ada@example.org"] * 2
    assert await get_addresses(redis, "li", "eve") == ["li@example.org", None]
    assert await get_addresses(redis, "b1", "b2") == ["bo@example.org"] * 2
    (ada,) = await SubscriberRepository(redis).find_by_email("ada@example.org")
    assert (ada.salt, ada.feed_salt, ada.since) == (5, 6, 1)
    assert (
        await SubscriberRepository(redis).count_existing()
        == len(await redis.keys("address:*"))
        == 3
    )


async def test_an_unsubscription_or_bounce_applies_to_every_account_of_its_address(redis):
    await store_subscriber(redis, "a", "a", "x@example.org", standing=STANDING_UNSUBSCRIBED)
    await store_subscriber(redis, "b", "b", "x@example.org")
    await store_subscriber(redis, "c", "c", "y@example.org", standing=STANDING_SUSPENDED)
    await store_subscriber(redis, "d", "d", "z@example.org")
    await migrate_twice(redis)
    users = await UserLookup(redis).find_by_exact_id(SOURCE, "abcd")
    assert [user.subscriber.standing for user in users] == [
        STANDING_UNSUBSCRIBED,
        STANDING_UNSUBSCRIBED,
        STANDING_SUSPENDED,
        STANDING_ACTIVE,
    ]


async def test_a_shared_address_keeps_the_mailed_works_of_both_subscriptions(redis):
    key = await store_subscriber(redis, "a", "a", "x@example.org")
    await store_subscriber(redis, "b", "b", "x@example.org")
    await Outbox(redis).append_delivery_logs(
        [key], lambda _: DeliveryLog(sent_emails=[DigestEmail(id="sent", works=[10])])
    )
    await migrate_twice(redis)
    (address_key,) = await SubscriberRepository(redis).hash_addresses(["x@example.org"])
    assert await MailedWorks(redis).exclude_mailed([(address_key, [10, 11])]) == [[11]]


async def test_the_interactions_of_a_user_who_never_subscribed_stay_reachable(redis):
    await import_authors(redis, ["Ada van Dijk"])
    key = compute_user_key(SOURCE, "~ada-dijk-1")
    history = InteractionHistory(
        key=key, revision=4, interactions=[{"work": 10, "feedback_type": VERDICT_SAVED}]
    )
    await VersionedTable(
        redis, keys.get_interaction_snapshot_table_key, InteractionHistory
    ).put_if_newer([VersionedRow(key, 4, history)])
    await migrate_twice(redis)
    (user,) = await UserLookup(redis).find_by_exact_id(SOURCE, ["Ada van Dijk"])
    assert await InteractionStore(redis).get_or_default(user.key) == history


async def test_no_name_variant_restores_an_account_that_its_user_deleted(redis):
    wei = {"id": "w1", "name": "Wei Zhang"}
    ada = {"id": "a1", "name": "Ada van Dijk", "orcid": ORCID}
    await import_authors(redis, [ada, wei, wei | {"id": "w2"}])
    for id_ in "a1", "w1":
        await store_subscriber(redis, id_, "", "", standing=STANDING_DELETED, left=True)
    await migrate_twice(redis)
    authors = ["a1", ORCID, "Ada van Dijk", "Wei Zhang", "w2"]
    rows = [Enrolling(author=author, email="ada@example.org") for author in authors]
    results = await SubscriptionManager(redis, CatalogueWriter(redis)).subscribe_authors(
        SOURCE, rows, False, is_admin=False
    )
    assert [result.status for result in results] == [*["unsubscribed"] * 3, "refused", "subscribed"]


async def test_a_migration_stops_the_previous_release_and_waits_for_it(redis):
    await redis.set(keys.SCHEMA_VERSION, 2)
    await heartbeats.write_heartbeat(redis, "previous", Heartbeat(service="gateway"))
    with pytest.raises(TransientError):
        await migrate_schema(redis)
    assert int(await redis.get(keys.SCHEMA_VERSION)) == CURRENT_SCHEMA_VERSION
    await store_subscriber(redis, "a", "a", "late@example.org")
    await heartbeats.delete_heartbeat(redis, "previous")
    await migrate_schema(redis)
    assert await SubscriberRepository(redis).find_by_email("late@example.org")
