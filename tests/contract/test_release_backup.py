"""A synthetic backup written by release 0.1.0 restores. release_0_1_0/generate.py describes it."""

import json
from pathlib import Path

import httpx
import pytest

from tests.support.portal import PortalClient, wait_for_emailed_link
from tests.support.system import run_system

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
CREDENTIALS = json.loads((RELEASE_DIRECTORY / "credentials.json").read_text(encoding="utf-8"))
NAMED_AUTHOR = "Nora Namedonly"
MAILED_PAPER = {
    "id": "mailed",
    "title": "Coral reef algae at low tide",
    "authors": [{"id": "c1"}],
    "references": ["p160", "p164", "p168", "p200"],
    "published": "2024-11-01",
}


@pytest.fixture(scope="module")
def restored_system(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with run_system(directory, secret=CREDENTIALS["secret"], retrain_days=0) as system:
        system.run_cli("restore", RELEASE_DIRECTORY / "synthetic.backup")
        system.run_cli("mail", "resume")
        system.wait_for_empty_backlog()
        yield system


def export_account(system, subscription_id):
    return PortalClient(system, subscription_id).http.get("/export").json()


def list_feedback(export):
    return [(row["id"], row["verdict"], row["date"]) for row in export["feedback"]]


def list_alert_recipients(system):
    system.flush_digests()
    return sorted(
        mail["To"] for mail in system.smtp_server.accepted_emails if mail["List-Unsubscribe"]
    )


def test_the_trained_model_is_live_and_ranks(restored_system):
    model = restored_system.client.get("model")
    assert model["version"] == 2
    assert "The weights were tuned on 190 lists" in model["summary"]
    for method in "hybrid", "pra", "rwr-trained":
        paper_ids = restored_system.get_feed_ids("a0", method=method, since="2024", top=3)
        assert len(paper_ids) == 3
        # Papers with a number divisible by 4 have the topic of a0, as have `mailed` and `q1`.
        assert all(int(paper_id[1:]) % 4 == 0 for paper_id in paper_ids if paper_id[0] == "p")


def test_the_sources_and_the_api_key_are_kept(restored_system):
    assert restored_system.client.get("sources") == {"default": 242, "partner": 1}
    (key,) = restored_system.client.get("keys")
    assert (key["name"], key["source"]) == ("partner platform", "partner")
    partner = restored_system.create_source_client(key=CREDENTIALS["partner_key"])
    assert partner.get("/papers/q1").json()["title"] == "Salinity of a partner lagoon"
    assert partner.get("/subscribers/b1").json()["email"] == "partner@example.org"
    assert partner.get("/subscribers/a0").status_code == 404
    assert partner.get("/keys").status_code == 403


@pytest.mark.parametrize(
    ("subscription_id", "email", "cadence", "status"),
    [
        ("a0", "by-id@example.org", "weekly", "active"),
        (NAMED_AUTHOR, "by-name@example.org", "daily", "active"),
        ("a4", "unsubscribed@example.org", "daily", "unsubscribed"),
        ("a8", "bounced@example.org", "daily", "suspended"),
    ],
)
def test_each_subscription_is_kept(restored_system, subscription_id, email, cadence, status):
    row = restored_system.client.get(f"subscribers/{subscription_id}")
    expected = {"author": subscription_id, "email": email, "cadence": cadence, "standing": status}
    assert row.items() >= expected.items()
    assert row in restored_system.client.get("subscribers")


def test_a_subscriber_by_name_keeps_her_papers_and_her_feed(restored_system):
    export = export_account(restored_system, NAMED_AUTHOR)
    assert [paper["id"] for paper in export["own_papers"]] == ["p200"]
    assert "mailed" in restored_system.get_feed_ids(NAMED_AUTHOR)


def test_a_subscribers_feedback_and_mail_history_are_kept(restored_system):
    export = export_account(restored_system, "a0")
    assert list_feedback(export) == [
        ("p237", "Saved", "2024-10-20"),  # the export has one label for likes and saves
        ("p238", "Dismissed", "2024-10-21"),
    ]
    assert [paper["id"] for paper in export["mail"][0]["papers"]] == ["mailed"]


def test_the_feedback_of_a_non_subscriber_is_kept(restored_system):
    restored_system.subscribe_authors("visitor")
    assert list_feedback(export_account(restored_system, "visitor")) == [
        ("p239", "Saved", "2024-10-22")
    ]
    restored_system.client.delete("subscribers/visitor")


def test_an_account_from_the_portal_signs_in_by_mail(restored_system):
    portal_client = PortalClient(restored_system)
    portal_client.http.post("/sign-in", data={"email": "portal@example.org"}).raise_for_status()
    portal_client.sign_in(wait_for_emailed_link(restored_system, "portal@example.org", "enter"))
    export = portal_client.http.get("/export").json()
    assert export["account"]["author"] == "Paula Portal"
    assert ["glacier" in row["title"] for row in export["feedback"]] == [True, True]


def test_a_retracted_paper_stays_retracted(restored_system):
    assert restored_system.client.get("papers/retracted")["state"] == "retracted"
    paper_ids = restored_system.get_feed_ids("a0", top=100)
    assert "mailed" in paper_ids
    assert "retracted" not in paper_ids


@pytest.mark.parametrize(
    ("kind", "expected_text"),
    [
        ("atom", MAILED_PAPER["title"]),
        ("rate", MAILED_PAPER["title"]),
        ("unsubscribe", "Stop these alerts?"),
    ],
)
def test_links_signed_by_the_release_still_open(restored_system, kind, expected_text):
    url = restored_system.portal_url + CREDENTIALS["links_of_a0"][kind]
    assert expected_text in httpx.get(url, trust_env=False, timeout=60).raise_for_status().text


def test_stored_papers_send_no_mail_and_a_new_one_reaches_only_active_addresses(restored_system):
    assert list_alert_recipients(restored_system) == []
    assert restored_system.push_papers(MAILED_PAPER) == ["unchanged"]
    assert restored_system.push_papers(MAILED_PAPER | {"keywords": ["reef"]}) == ["revised"]
    assert list_alert_recipients(restored_system) == []

    title = "Salinity shapes lagoon coral"
    restored_system.push_papers(
        MAILED_PAPER | {"id": "new", "title": title, "authors": [{"id": "c3"}]}
    )
    recipients = list_alert_recipients(restored_system)
    assert recipients.count("by-id@example.org") == recipients.count("by-name@example.org") == 1
    assert not {"unsubscribed@example.org", "bounced@example.org"} & set(recipients)
    assert len(restored_system.smtp_server.find_emails_with_paper(title)) == len(recipients)
    assert not restored_system.smtp_server.find_emails_with_paper(MAILED_PAPER["title"])
