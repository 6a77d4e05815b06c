"""Whose account an id names, and whether an address may be mailed, with two libraries."""

import random
from contextlib import suppress

import httpx
import pytest

from paperwake.notifier.workers import MAX_OVERFLOW_PAPERS
from paperwake.proto.v1.catalogue_pb2 import InteractionHistory
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import compute_user_key, compute_work_key
from paperwake.shared.redis import keys
from tests.support.accounts import (
    SourceApiClient,
    SyntheticAuthor,
    alert_author,
    build_unique_paper,
    click_unsubscribe,
    complete_sign_up,
    flush_and_get_emails,
    get_export,
    request_sign_up,
    sign_in_by_mail,
)
from tests.support.mail_server import get_plain_text_body
from tests.support.portal import PortalClient
from tests.support.system import run_system, wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with run_system(tmp_path_factory.mktemp("accounts")) as system:
        yield system


@pytest.fixture(scope="module")
def first(service):
    return SourceApiClient(service, "first")


@pytest.fixture(scope="module")
def second(service):
    return SourceApiClient(service, "second")


@pytest.fixture
def author(first):
    subscribed = SyntheticAuthor(first)
    assert first.subscribe_author(subscribed.id, subscribed.address) == "subscribed"
    return subscribed


def list_ids(papers):
    return sorted(paper["id"] for paper in papers)


def merge_by_wrong_orcid(library, author, other):
    entry = {"id": other.id, "name": author.name, "orcid": author.orcid}
    library.push_papers(build_unique_paper(authors=[entry]), backfill=True)
    (person,) = library.api.get("authors", params={"q": other.id}).json()
    assert {author.id, other.id} <= {person["id"], *person["other_ids"]}


def create_namesake(library, author):
    namesake = SyntheticAuthor(SourceApiClient(library.system, "elsewhere"))
    namesake.paper = build_unique_paper(authors=[{"id": namesake.id, "name": author.name}])
    library.push_papers(namesake.paper, backfill=True)
    return namesake


def test_a_wrong_orcid_neither_opens_nor_overwrites_another_account(first, author):
    namesake = create_namesake(first, author)
    first.subscribe_author(namesake.id, namesake.address)
    first.save_paper(author.id, (saved := SyntheticAuthor(first).paper)["id"])
    merge_by_wrong_orcid(first, author, namesake)
    for reader in author, namesake:
        assert first.subscribe_author(reader.id, reader.address) == "subscribed"
    for reader, expected in (author, [saved["id"]]), (namesake, []):
        export = get_export(first.open_portal(reader.id))
        assert export["account"]["email"] == reader.address
        assert list_ids(export["feedback"]) == expected


def test_an_id_that_is_merged_into_a_subscriber_gains_no_access(first, author):
    namesake = create_namesake(first, author)
    for _ in range(2):  # a merged author keeps the key of the one with more papers
        first.push_papers(build_unique_paper(authors=author.paper["authors"]), backfill=True)
    merge_by_wrong_orcid(first, author, namesake)
    first.save_paper(namesake.id, build_unique_paper()["id"])
    assert get_export(first.open_portal(author.id))["feedback"] == []
    assert first.api.post("sign-in-links", json={"author": namesake.id}).status_code == 404
    assert first.api.get(f"authors/{namesake.id}/feed?since=2000").status_code == 404
    assert first.api.delete(f"subscribers/{namesake.id}").status_code == 204
    assert first.get_subscription(author.id)["email"] == author.address


def test_a_name_reads_a_feed_but_never_opens_or_erases_an_account(first, author):
    first.push_papers(paper := author.build_citing_paper())
    first.system.wait_for_empty_backlog()
    for text in author.name, author.orcid:
        assert paper["id"] in first.get_feed_ids(text)
        response = first.api.delete(f"subscribers/{text}")
        assert response.status_code == 404
        assert repr(author.id) in response.json()["detail"]
    first.save_paper(author.name, paper["id"])
    assert paper["id"] not in first.get_feed_ids(author.id)


@pytest.mark.parametrize("named", [0, 1])
@pytest.mark.parametrize("moved", [0, 1])
def test_a_merge_warns_and_a_split_restores_both_subscribers(service, first, named, moved):
    authors = SyntheticAuthor(first), SyntheticAuthor(first)
    for author in authors:
        first.subscribe_author(author.id, author.address)
    merged = service.run_cli("authors", "merge", *(a.id for a in authors), "--source", "first")
    assert "stay separate accounts" in merged.stderr
    service.run_cli(
        "authors", "split", authors[named].id, authors[moved].paper["id"], "--source", "first"
    )
    assert first.subscribe_author(authors[1].id, authors[1].address) == "subscribed"
    for author in authors:
        export = get_export(first.open_portal(author.id))
        assert list_ids(export["own_papers"]) == [author.paper["id"]]
        assert export["account"]["spellings"] == [author.name]
    assert len(alert_author(first, authors[1])) == 1


def test_two_libraries_share_an_address_but_not_an_account(service, first, second, author):
    assert second.subscribe_author(author.orcid, author.address.upper()) == "subscribed"
    assert len(alert_author(first, author)) == 1

    owner = sign_in_by_mail(service, author.address)
    saved = SyntheticAuthor(first).paper
    service.wait_for_empty_backlog()
    owner.post(f"/papers/{compute_work_key('first', saved['id'])}", action="save")
    export = get_export(owner)
    assert export["account"]["source"] == "first"
    assert [other["account"]["source"] for other in export["other_subscriptions"]] == ["second"]

    guest = second.open_portal(author.orcid)
    assert (get_export(guest)["feedback"], get_export(guest)["other_subscriptions"]) == ([], [])
    guest.post(
        "/switch-subscription", status=404, subscription=compute_user_key("first", author.id)
    )
    guest.post("/settings/alerts", action="stop")
    guest.post("/delete", sure="yes")
    assert second.subscribe_author("another-id", author.address) == "unsubscribed"
    assert list_ids(get_export(owner)["feedback"]) == [saved["id"]]
    assert len(alert_author(first, author)) == 1


def test_a_refused_mail_does_not_keep_a_work_from_the_other_subscription(service, first, second):
    author = SyntheticAuthor(first)
    libraries = {author.id: first, author.orcid: second}
    for id_, library in libraries.items():
        library.subscribe_author(id_, author.address)
    service.smtp_server.rcpt_errors[author.address] = "451 4.3.0 try later"
    first.push_papers(paper := author.build_citing_paper())
    service.wait_for_empty_backlog()
    service.client.post("digest")
    query = {"author": author.address}
    wait_until(lambda: str(service.client.get("mail/deliveries", params=query)).count("later") == 2)
    second.api.delete(f"subscribers/{author.orcid}").raise_for_status()
    del service.smtp_server.rcpt_errors[author.address]
    assert len(flush_and_get_emails(service, author.address, paper)) == 1


def test_feedback_that_would_miss_a_subscription_made_by_name_is_refused(first):
    author = SyntheticAuthor(first)
    first.subscribe_author(author.name, author.address)
    response = first.api.post("feedback", json=[{"author": author.id, "paper": "any"}])
    assert f"subscribed as {author.name!r}" in response.json()["results"][0]["message"]


def test_no_library_subscribes_under_the_source_of_portal_accounts(service):
    row = {"author": "planted", "email": "planted@example.org"}
    with pytest.raises(UserError, match="'portal' is reserved"):
        service.client.post("subscribers", json=row, params={"source": "portal"})


def test_a_mailed_link_reaches_every_subscription_at_its_address(service, first, second, author):
    second.subscribe_author(author.orcid, author.address)
    owner = sign_in_by_mail(service, author.address)
    owner.post("/switch-subscription", subscription=compute_user_key("second", author.orcid))
    assert get_export(owner)["account"]["source"] == "second"
    (owner.csrf_token,) = set(owner.get_page("/settings").xpath("//*[@name='csrf']/@value"))
    owner.post("/delete", sure="yes")
    assert first.get_subscription(author.id) is second.get_subscription(author.orcid) is None
    assert first.get_feed_ids(author.id), "a platform's site keeps a feed, from the papers alone"


def test_unsubscribing_stops_every_subscription_at_the_address(first, second, author):
    second.subscribe_author(author.orcid, author.address)
    (mail,) = alert_author(first, author)
    click_unsubscribe(mail)
    assert alert_author(first, author) == []
    assert second.get_subscription(author.orcid)["standing"] == "unsubscribed"


@pytest.mark.parametrize("clicks_first", [True, False])
def test_an_unsubscription_outlasts_deleting_and_subscribing_again(first, author, clicks_first):
    (mail,) = alert_author(first, author)
    if clicks_first:
        click_unsubscribe(mail)
    first.api.delete(f"subscribers/{author.id}").raise_for_status()
    if not clicks_first:
        click_unsubscribe(mail)
    assert first.subscribe_author(author.id, author.address) == "unsubscribed"
    assert alert_author(first, author) == []


def test_only_the_owner_of_an_address_resumes_its_mail(service, first, author):
    (mail,) = alert_author(first, author)
    click_unsubscribe(mail)
    first.open_portal(author.id).post("/settings/alerts", status=403, action="resume")
    assert first.get_subscription(author.id)["standing"] == "unsubscribed"
    sign_in_by_mail(service, author.address).post("/settings/alerts", action="resume")
    assert len(alert_author(first, author)) == 1
    assert first.subscribe_author("a-new-id", author.address) == "unsubscribed"


def test_a_platform_cannot_override_a_reader_who_signed_up_and_stopped_mail(service, first):
    author = SyntheticAuthor(first)
    complete_sign_up(service, author).post("/settings/alerts", action="stop")
    assert first.subscribe_author(author.id, author.address) == "unsubscribed"
    assert alert_author(first, author) == []
    assert get_export(sign_in_by_mail(service, author.address))["account"]["source"] == "portal"


def test_signing_up_never_uses_a_subscription_that_a_platform_can_open(service, second, first):
    author = SyntheticAuthor(first)
    second.subscribe_author("planted", author.address)
    assert list_ids(get_export(complete_sign_up(service, author))["own_papers"]) == [
        author.paper["id"]
    ]
    assert get_export(second.open_portal("planted"))["own_papers"] == []


def test_the_operators_list_leaves_a_deleted_address_alone_until_she_returns(service, first):
    author = SyntheticAuthor(first)
    complete_sign_up(service, author).post("/delete", sure="yes")
    rows = service.write_input_file(f"author,email\n{author.orcid},{author.address}\n", ".csv")
    assert service.run_cli("subscribe", rows).stdout == "Subscribed 0 (1 left unsubscribed).\n"
    assert author.address not in str(service.client.get("subscribers"))
    assert alert_author(first, author) == []
    complete_sign_up(service, author, link_number=2)
    assert len(alert_author(first, author)) == 1


def test_a_sign_up_survives_a_503_during_its_confirmation(service, first):
    author = SyntheticAuthor(first)
    link = request_sign_up(service, author)
    service.redis.config_set("maxmemory", 1)  # reads and deletions still work
    try:
        assert httpx.post(link, trust_env=False).status_code == 503
    finally:
        service.redis.config_set("maxmemory", 0)
    visitor = PortalClient(service)
    visitor.sign_in(link)
    assert get_export(visitor)["account"]["email"] == author.address
    assert httpx.post(link, trust_env=False).status_code == 404


def test_a_bounce_stops_mail_but_not_the_feed_and_outlasts_the_subscription(service, first, author):
    other = SyntheticAuthor(first)
    first.subscribe_author(other.id, other.address)
    service.run_cli("mail", "bounce", author.address.upper())
    first.push_papers(paper := author.build_citing_paper())
    assert flush_and_get_emails(service, author.address, paper) == []
    assert paper["id"] in first.get_feed_ids(author.id)
    feeds = first.api.post("feeds", json={"authors": [author.id, other.id]}).json()["feeds"]
    assert all(feed["picks"] for feed in feeds)
    first.api.delete(f"subscribers/{author.id}").raise_for_status()
    assert first.subscribe_author(author.id, author.address) == "suspended"
    response = first.api.patch(f"subscribers/{author.id}", json={"email": f"new.{author.address}"})
    assert response.json()["standing"] == "active"


def test_a_reader_who_never_subscribed_can_be_erased(service, first, second):
    paper = SyntheticAuthor(first).paper
    first.save_paper("visitor", paper["id"])
    assert second.api.delete("subscribers/visitor").status_code == 404
    assert first.api.delete("subscribers/visitor").status_code == 204
    assert first.api.delete("subscribers/visitor").status_code == 404
    key = compute_user_key("first", "visitor")
    rows = [
        service.redis.hget(name(key), key)
        for name in (keys.get_interaction_snapshot_table_key, keys.get_interaction_delta_table_key)
    ]
    assert not any(InteractionHistory.FromString(row[8:]).interactions for row in rows)


def test_citations_beyond_the_cap_are_listed_in_the_same_mail(service, first, author):
    choices = {"cadence": "CADENCE_DAILY", "zone": "UTC", "choosiness": 0, "citations": "yes"}
    hour = service.env["PAPERWAKE_MAIL_HOUR"]
    first.open_portal(author.id).post("/settings", cap=3, hour=hour, **choices)
    papers = [author.build_citing_paper() for _ in range(6)]
    first.push_papers(*papers)
    (mail,) = flush_and_get_emails(service, author.address, papers[0])
    for body in get_plain_text_body(mail), mail.get_body(("html",)).get_content():
        featured, overflow = body.split("More that cite you")
        assert sum(paper["title"] in overflow for paper in papers) == 3
        assert all(paper["title"] in featured + overflow for paper in papers)


def test_citations_beyond_the_overflow_list_wait_for_the_next_mail(service, first, author):
    papers = [author.build_citing_paper() for _ in range(MAX_OVERFLOW_PAPERS + 15)]
    first.push_papers(*papers)
    service.flush_digests()
    texts = [
        get_plain_text_body(mail)
        for mail in service.smtp_server.accepted_emails
        if mail["To"] == author.address
    ]
    assert len(texts) == 2
    assert all("".join(texts).count(f". {paper['title']}") == 1 for paper in papers)
    first.push_papers(*({"id": paper["id"], "deleted": True} for paper in papers))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"paused": True}, "paused"),
        ({"cadence": "weekly", "timezone": "Europe/Oslo"}, "timezone"),
        ({"cadence": "hourly"}, "cadence: 'hourly'"),
        ({"email": ""}, "email"),
    ],
)
def test_a_patch_with_an_unknown_field_or_value_is_refused_whole(first, author, body, expected):
    response = first.api.patch(f"subscribers/{author.id}", json=body)
    assert response.status_code == 400
    assert expected in response.json()["detail"]
    assert first.get_subscription(author.id)["cadence"] == "daily"


@pytest.mark.parametrize("name", ["types", "sources", "type"])
def test_an_unknown_filter_or_filter_value_is_refused_by_name(first, author, name):
    for response in (
        first.api.get(f"authors/{author.id}/feed", params={name: "bogus"}),
        first.api.get(f"papers/{author.paper['id']}/related", params={name: "bogus"}),
        first.api.post("feeds", json={"authors": [author.id], name: ["bogus"]}),
    ):
        assert response.status_code == 400
        assert response.json()["detail"].startswith(f"{name}: ")


def test_a_filter_takes_standard_types_and_any_that_a_record_has(service, first, author):
    first.push_papers(paper := author.build_citing_paper() | {"type": "Patent"})
    service.wait_for_empty_backlog()
    for type_, expected in ("patent", [paper["id"]]), ("Thesis", []):
        query = {"types": type_, "source": "first", "sources": "first"}
        assert (
            list_ids(first.api.get(f"authors/{author.id}/feed", params=query).json()["picks"])
            == expected
        )


def test_related_papers_of_a_retracted_paper_say_so(first, author):
    first.push_papers(author.paper | {"retracted": True})
    response = first.api.get(f"papers/{author.paper['id']}/related")
    assert "has been retracted" in response.json()["detail"]


def test_no_signed_in_page_may_be_cached(first, author):
    visitor = first.open_portal(author.id)
    for path in "/settings", "/feed", "/library", "/export":
        assert visitor.http.get(path).headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("seed", range(3))
def test_no_id_changes_its_account_under_random_operations(service, seed):
    """A dictionary by source and id is the model. Records and corrections must not affect it."""
    rng = random.Random(seed)
    libraries = {
        source: SourceApiClient(service, f"{source}{seed}") for source in ("left", "right")
    }
    orcids = [f"0000-0002-000{seed}-000{number}" for number in range(2)]
    names = [f"Eve Moss{seed}x", f"E. Moss{seed}x", f"Li Moss{seed}x"]
    own_ids = ["a", "b", "c"]
    readers = [(source, id_) for source in libraries for id_ in (*own_ids, *orcids, names[0])]
    addresses = {}
    saves = {reader: set() for reader in readers}
    paper_ids = [SyntheticAuthor(libraries["left"]).paper["id"] for _ in range(4)]
    shared_paper = build_unique_paper()
    pushed_ids = []
    merge_count = 0

    for _ in range(120):
        source, id_ = reader = rng.choice(readers)
        library = libraries[source]
        address = f"shared{seed}.{rng.randrange(5)}@example.org"
        admin_query = {"source": f"{source}{seed}"}
        match rng.choice(["subscribe", "push", "save"] * 2 + ["patch", "erase", "merge", "split"]):
            case "subscribe":
                if library.subscribe_author(id_, address) != "refused":  # as an ambiguous name is
                    addresses[reader] = address
            case "patch":
                response = library.api.patch(f"subscribers/{id_}", json={"email": address})
                assert response.is_success == (reader in addresses)
                if reader in addresses:
                    addresses[reader] = address
            case "erase":
                library.api.delete(f"subscribers/{id_}")
                addresses.pop(reader, None)
                saves[reader].clear()
            case "save" if id_ in own_ids or reader in addresses:
                row = {"author": id_, "paper": rng.choice(paper_ids)}
                is_recorded = library.api.post("feedback", json=[row]).is_success
                assert is_recorded or reader not in addresses
                if is_recorded:
                    saves[reader].add(row["paper"])
            case "push":
                entry = {"id": rng.choice(own_ids), "name": rng.choice(names)}
                entry["orcid"] = rng.choice([*orcids, None])
                paper = rng.choice([shared_paper, build_unique_paper()]) | {"authors": [entry]}
                library.push_papers(paper, backfill=True)
                pushed_ids.append(paper["id"])
            case "merge":
                with suppress(UserError):  # an id that no record has given yet
                    body = {"authors": rng.sample(own_ids, 2)}
                    service.client.post("authors/merges", json=body, params=admin_query)
                    merge_count += 1
            case "split" if pushed_ids:
                with suppress(UserError):
                    body = {"author": id_, "papers": [rng.choice(pushed_ids)]}
                    service.client.post("authors/splits", json=body, params=admin_query)
        found = {pair: libraries[pair[0]].get_subscription(pair[1]) for pair in readers}
        assert {pair: (row["author"], row["email"]) for pair, row in found.items() if row} == {
            pair: (pair[1], email) for pair, email in addresses.items()
        }

    assert merge_count > 0
    assert any(saves[reader] for reader in addresses)
    for (source, id_), address in addresses.items():
        export = get_export(libraries[source].open_portal(id_))
        assert export["account"]["email"] == address
        assert list_ids(export["feedback"]) == sorted(saves[source, id_])
