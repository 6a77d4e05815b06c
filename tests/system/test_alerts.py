from paperwake.cli.api_client.polling import wait_for_backlog
from tests.support.catalogues import LAST_PUBLICATION_DATE, make_paper
from tests.support.mail_server import get_plain_text_body
from tests.support.portal import PortalClient
from tests.support.sample import SAMPLE_AUTHOR_IDS, get_sample_papers_by_author, make_relevant_paper
from tests.support.system import wait_until


def list_recipient_ids(system, paper):
    return [
        mail["To"].partition("@")[0]
        for mail in system.smtp_server.find_emails_with_paper(paper["title"])
    ]


def test_a_pushed_paper_reaches_its_reader_once_and_with_a_reason(system, reader):
    paper = make_relevant_paper(reader, "once")
    system.run_cli("push", system.write_input_file([paper]), "--wait")
    assert "once" in system.get_feed_ids(reader)
    assert not list_recipient_ids(system, paper), "a daily mail waits for its hour"
    system.run_cli("digest", "--now")
    assert reader in list_recipient_ids(system, paper)
    assert len(list_recipient_ids(system, paper)) <= len(SAMPLE_AUTHOR_IDS) // 4
    (mail,) = (
        mail
        for mail in system.smtp_server.find_emails_with_paper(paper["title"])
        if reader in mail["To"]
    )
    assert "Why: Cites your “" in get_plain_text_body(mail)
    assert "Cites your “" in mail.get_body(("html",)).get_content()

    sent_count = len(system.smtp_server.accepted_emails)
    repeated_records = [
        paper,
        paper | {"abstract": "Revised."},
        {"id": "once", "deleted": True},
        paper,
    ]
    assert system.push_papers(*repeated_records) == ["unchanged", "revised", "deleted", "added"]
    system.flush_digests()
    assert len(system.smtp_server.accepted_emails) == sent_count


def test_instant_mail_needs_no_command(system):
    reader = SAMPLE_AUTHOR_IDS[-1]
    system.subscribe_authors(reader, cadence="instant")
    system.push_papers(paper := make_relevant_paper(reader, "instant"))
    wait_until(lambda: reader in list_recipient_ids(system, paper))


def test_backfills_old_untitled_and_unrelated_papers_alert_nobody(system, reader):
    system.flush_digests()
    sent_count = len(system.smtp_server.accepted_emails)
    system.push_papers(make_relevant_paper(reader, "backfilled"), backfill=True)
    system.push_papers(
        make_relevant_paper(reader, "old", published="2020"),
        make_relevant_paper(reader, "untitled") | {"title": ""},
        make_paper(
            "unrelated",
            "Medieval Icelandic inheritance law",
            ["stranger"],
            published=str(LAST_PUBLICATION_DATE),
        ),
    )
    system.flush_digests()
    assert len(system.smtp_server.accepted_emails) == sent_count
    assert {"backfilled", "untitled", "old"} & set(system.get_feed_ids(reader)) == {
        "backfilled",
        "untitled",
    }


def test_a_waiting_alert_is_dropped_if_the_paper_is_deleted_cited_or_their_own(system, reader):
    deleted, cited, own, kept = (
        make_relevant_paper(reader, name) for name in ("deleted", "cited", "own", "kept")
    )
    system.push_papers(deleted, cited, own, kept)
    system.wait_for_empty_backlog()
    system.push_papers(
        {"id": "deleted", "deleted": True},
        get_sample_papers_by_author(reader)[0] | {"references": ["cited"]},
        own | {"authors": [{"id": reader}]},
    )
    system.flush_digests()
    assert [
        reader in list_recipient_ids(system, paper) for paper in (deleted, cited, own, kept)
    ] == [False, False, False, True]


def test_a_mail_holds_the_best_ten_and_the_rest_are_not_mailed_later(system, reader):
    preferences = {"cadence": "CADENCE_DAILY", "zone": "UTC", "cap": 10, "choosiness": 0}
    # Without `citations`, so that these papers are mailed for their scores alone.
    PortalClient(system, reader).post(
        "/settings", hour=system.env["PAPERWAKE_MAIL_HOUR"], **preferences
    )
    papers = [make_relevant_paper(reader, f"many-{n}") for n in range(13)]
    system.push_papers(*papers)
    system.flush_digests()
    system.flush_digests()
    assert sum(reader in list_recipient_ids(system, paper) for paper in papers) == 10
    assert {paper["id"] for paper in papers} <= set(system.get_feed_ids(reader, top=30))
    system.push_papers(*({"id": paper["id"], "deleted": True} for paper in papers))


def test_copies_of_one_paper_appear_once_in_a_mail(system, reader):
    paper = make_relevant_paper(reader, "copied")
    system.push_papers(*(paper | {"id": f"copy-{n}"} for n in range(3)))
    system.flush_digests()
    (mail,) = (
        mail
        for mail in system.smtp_server.find_emails_with_paper(paper["title"])
        if reader in mail["To"]
    )
    assert get_plain_text_body(mail).count(paper["title"]) == 1


def test_refused_mail_is_kept_and_sent_again_under_the_same_message_id(system, reader):
    system.flush_digests()
    system.smtp_server.data_response = "451 4.3.0 try later"
    system.push_papers(paper := make_relevant_paper(reader, "retried"))
    wait_for_backlog(system.client)
    system.client.post("digest")
    first_attempt = wait_until(
        lambda: [mail for mail in system.smtp_server.unaccepted_emails if reader in mail["To"]]
    )[0]
    wait_until(lambda: "try later" in system.get_status()["mail_error"])
    system.smtp_server.data_response = "250 OK"
    system.flush_digests()
    message_ids = [
        mail["Message-ID"]
        for mail in system.smtp_server.find_emails_with_paper(paper["title"])
        if reader in mail["To"]
    ]
    assert message_ids == [first_attempt["Message-ID"]]


def test_mail_that_waits_for_a_mistyped_address_goes_to_the_corrected_one(system, reader):
    system.client.post("subscribers", json=[{"author": reader, "email": "typo@example.org"}])
    system.smtp_server.rcpt_errors["typo@example.org"] = "450 4.1.2 no such domain, yet"
    system.push_papers(paper := make_relevant_paper(reader, "readdressed"))
    wait_for_backlog(system.client)
    system.client.post("digest")
    wait_until(lambda: "no such domain" in system.read_log())
    system.subscribe_authors(reader)
    system.flush_digests()
    assert reader in list_recipient_ids(system, paper)


def test_only_an_error_about_the_recipient_suspends_an_address(system, reader):
    address = f"{reader}@example.org"
    subscriber_count = system.get_status()["subscribers"]
    system.smtp_server.rcpt_errors[address] = "554 5.7.1 relaying denied"
    system.push_papers(make_relevant_paper(reader, "bounced"))
    wait_for_backlog(system.client)
    system.client.post("digest")
    wait_until(lambda: "relaying denied" in system.read_log())
    assert system.get_status()["subscribers"] == subscriber_count
    system.smtp_server.rcpt_errors[address] = "550 5.1.1 no such user"
    system.flush_digests()
    assert system.get_status()["subscribers"] == subscriber_count - 1


def test_a_tiny_untrained_catalogue_ranks_and_alerts_sensibly(empty_system):
    own_paper = make_paper("mine", "Coral bleaching in shallow lagoons", ["me"], ["tides"], "2023")
    empty_system.load_catalogue(
        [own_paper, make_paper("tides", "Tides of lagoons", ["elm"], published="2020")], ["me"]
    )
    empty_system.push_papers(
        unrelated := make_paper("unrelated", "Join ordering for column stores", ["oak"]),
        make_paper("topical", "Sand in shallow water", ["yew"]),
        citing := make_paper("citing", "Recovery from coral bleaching", ["ash"], ["mine", "tides"]),
    )
    empty_system.flush_digests()
    assert empty_system.get_status()["model"] == 0
    assert empty_system.get_feed_ids("me") == ["citing", "topical", "unrelated"]
    assert (
        list_recipient_ids(empty_system, citing),
        list_recipient_ids(empty_system, unrelated),
    ) == (["me"], [])
