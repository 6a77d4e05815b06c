import io
import re

import httpx
from lxml import etree

from paperwake.shared.records.formats.format_detection import read_records
from tests.support.catalogues import LAST_PUBLICATION_DATE, make_paper, make_work_key
from tests.support.mail_server import get_plain_text_body
from tests.support.portal import PortalClient, wait_for_emailed_link
from tests.support.sample import SAMPLE_PAPERS, get_sample_papers_by_author, make_relevant_paper


def push_and_get_emails(system, reader, *pushed):
    sent_count = len(system.smtp_server.accepted_emails)
    system.push_papers(*pushed)
    system.flush_digests()
    return [
        mail for mail in system.smtp_server.accepted_emails[sent_count:] if reader in mail["To"]
    ]


def make_off_topic_paper(id_, **fields):
    return make_paper(
        id_,
        f"Icelandic inheritance law ({id_})",
        [f"jurist-{id_}"],
        published=str(LAST_PUBLICATION_DATE),
        **fields,
    )


def test_one_click_stops_waiting_mail_and_no_operator_list_undoes_it(system, reader):
    (mail,) = push_and_get_emails(system, reader, make_relevant_paper(reader, "before-leaving"))
    system.push_papers(pending_paper := make_relevant_paper(reader, "while-leaving"))
    system.wait_for_empty_backlog()
    unsubscribe_url = mail["List-Unsubscribe"].strip("<>")
    assert httpx.post(unsubscribe_url[:-4] + "AAAA", trust_env=False).status_code == 404
    assert httpx.post(
        unsubscribe_url, data={"List-Unsubscribe": "One-Click"}, trust_env=False
    ).is_success
    assert system.subscribe_authors(reader) == ["unsubscribed"]
    assert push_and_get_emails(system, reader, pending_paper) == []


def test_someone_with_no_papers_starts_from_topics_and_a_file_and_leaves_no_trace(system):
    portal_client = PortalClient(system)
    address = "student@example.net"
    bibtex = f"@article{{a, title = {{{SAMPLE_PAPERS[5]['title']}}}, author = {{Oak, A}}}}"
    fields = {"name": "Nobody Yet", "email": address, "topics": SAMPLE_PAPERS[0]["keywords"][0]}
    response = portal_client.http.post("/join", data=fields, files={"file": ("mine.bib", bibtex)})
    seeds = re.findall(r'name="seed" value="(\d+)" checked', response.text)
    assert len(seeds) == 7
    assert "1 more, or close matches" in response.text
    portal_client.http.post("/join/send", data=fields | {"seed": seeds})
    portal_client.sign_in(wait_for_emailed_link(system, address, "confirm"))
    assert len(portal_client.get_paper_titles("/feed")) == 25
    assert len(portal_client.http.get("/export").json()["feedback"]) == len(set(seeds))
    assert address not in str(system.create_source_client().get("subscribers").json())

    row = {"author": "Nobody Yet", "email": address}
    assert system.client.post("subscribers", json=row)["results"][0]["status"] == "signed up"

    portal_client.post("/delete", sure="yes")
    assert portal_client.http.get("/feed").url.path == "/sign-in"
    system.redis.config_set("rdbcompression", "no")
    names = system.redis.keys()
    assert not [name for name in names if address.encode() in (system.redis.dump(name) or b"")]


def test_follows_and_citations_alert_by_themselves_and_mutes_overrule_the_score(system, reader):
    portal_client = PortalClient(system, reader)
    oldest = get_sample_papers_by_author(reader)[0]["id"]
    portal_client.post(
        "/profile/rules", status=400, kind="venue", name="Saga Studies", action="follow"
    )
    system.push_papers(make_off_topic_paper("earlier", venue="Saga Studies 2023"), backfill=True)
    system.wait_for_empty_backlog()
    portal_client.post("/profile/rules", kind="venue", name="Saga Studies", action="follow")
    portal_client.post("/profile/rules", kind="keyword", name="unwanted", action="mute")
    followed = make_off_topic_paper("followed", venue="Saga studies")
    citing = make_off_topic_paper("citing", cites=[oldest])
    muted = make_relevant_paper(reader, "unwanted")
    plain = make_off_topic_paper("plain")
    (mail,) = push_and_get_emails(system, reader, followed, citing, muted, plain)
    assert [
        paper["title"] in get_plain_text_body(mail) for paper in (followed, citing, muted, plain)
    ] == [True, True, False, False]
    assert "In Saga Studies, which you follow." in get_plain_text_body(mail)
    assert muted["title"] not in portal_client.get_paper_titles()
    preferences = {
        "cadence": "CADENCE_WEEKLY",
        "hour": "9",
        "zone": "UTC",
        "cap": "3",
        "choosiness": "0",
    }
    portal_client.post("/settings", **preferences)
    assert (
        push_and_get_emails(system, reader, make_off_topic_paper("citing-again", cites=[oldest]))
        == []
    )
    (mail,) = push_and_get_emails(
        system, reader, *(make_relevant_paper(reader, f"capped-{n}") for n in range(5))
    )
    assert mail["Subject"].startswith("3 new papers")


def test_topics_and_interests_steer_the_feed(system, reader):
    portal_client = PortalClient(system, reader)
    initial_titles = portal_client.get_paper_titles("/feed?top=10")
    label = portal_client.get_page("/profile").xpath("//*[@name='label']/@value")[0]
    portal_client.post("/profile/topics", label=label, action="mute")
    assert len(set(initial_titles) & set(portal_client.get_paper_titles())) < 4
    portal_client.post("/profile/topics", label=label, action="reset")
    assert set(initial_titles) <= set(portal_client.get_paper_titles())
    unrelated_paper = next(
        paper
        for paper in SAMPLE_PAPERS
        if not set(paper["keywords"])
        & {k for p in get_sample_papers_by_author(reader) for k in p["keywords"]}
    )
    words = unrelated_paper["keywords"][0]
    portal_client.post("/interests/0", name="A sideline", words=words, action="save")
    assert "A sideline" in portal_client.get_page("/feed").xpath("//*[@class='tabs']/a/text()")
    assert any(
        words.lower() in title.lower()
        for title in portal_client.get_paper_titles("/feed?interest=0")
    )
    assert not set(portal_client.get_paper_titles("/older")) & set(portal_client.get_paper_titles())


def test_a_paper_under_their_name_is_offered_and_never_recommended(system, reader):
    portal_client = PortalClient(system, reader)
    portal_client.post("/profile/names", names="Ottoline Vane")
    system.subscribe_authors(reader)  # which does not put back the spelling that they removed
    assert portal_client.get_page("/profile").xpath("//*[@name='names']/@value") == [
        "Ottoline Vane"
    ]
    pushed = make_relevant_paper(reader, "perhaps") | {"authors": ["Vane, O."]}
    assert push_and_get_emails(system, reader, pushed) == []
    assert pushed["title"] not in portal_client.get_paper_titles()
    assert portal_client.get_paper_titles("/yours") == [pushed["title"]]
    portal_client.post(f"/papers/{make_work_key('perhaps')}", action="mine")
    assert pushed["title"] in portal_client.get_paper_titles("/library?shelf=own")
    assert system.client.get("authors", params={"q": reader})[0]["paper_count"] == len(
        get_sample_papers_by_author(reader)
    )


def test_a_pause_and_a_preview_use_up_no_alerts_and_both_sides_see_why(system, reader):
    portal_client = PortalClient(system, reader)
    portal_client.post("/settings/alerts", action="pause", days="inf")
    assert (
        push_and_get_emails(system, reader, pushed := make_relevant_paper(reader, "paused")) == []
    )
    assert "Mail is paused." in system.run_cli("mail", "status", reader).stdout
    assert pushed["title"] in system.run_cli("digest", "--preview", reader).stdout
    portal_client.post("/settings/alerts", action="resume")
    (mail,) = push_and_get_emails(system, reader)
    assert pushed["title"] in get_plain_text_body(mail)
    assert "The last mail went on" in portal_client.get_page("/settings").text_content()
    assert "took a mail" in system.run_cli("mail", "test", "me@example.org").stdout
    assert system.run_cli("mail", "bounce", f"{reader}@example.org").stdout == "Suspended 1.\n"
    assert system.subscribe_authors(reader) == ["suspended"]
    assert "bounced" in portal_client.get_page("/settings").text_content()
    portal_client.post("/delete", sure="yes")
    assert system.subscribe_authors(reader) == ["unsubscribed"]


def test_any_text_stays_text_in_exports(system, reader):
    title = "A <b>&amp;</b> } @x{ \\input ER  - 深層\nline"
    name = "O'Neil <script>, Ümit"
    system.push_papers(
        make_relevant_paper(reader, "exported") | {"title": title, "authors": [name]}, backfill=True
    )
    system.wait_for_empty_backlog()
    portal_client = PortalClient(system, reader)
    title = " ".join(title.split())
    assert title in portal_client.get_paper_titles()
    (atom,) = portal_client.get_page("/settings").xpath("//*[@readonly]/@value")
    assert title in etree.fromstring(httpx.get(atom, trust_env=False).content).xpath("//*/text()")
    portal_client.post("/settings/alerts", action="new-atom")
    assert httpx.get(atom, trust_env=False).status_code == 404
    for format_, expected_text in (
        ("ris", f"TI  - {title}\r\n"),
        ("bibtex", r"\textbraceright{} @x\textbraceleft{} \textbackslash{}input"),
    ):
        content = portal_client.http.get(f"/feed?format={format_}").content
        assert expected_text in content.decode()
        assert [type(entry) for _, entry in read_records(io.BytesIO(content))] == [dict] * 25


def test_signing_in_reveals_nobody_floods_nobody_and_works_once(system, reader):
    portal_client = PortalClient(system)
    address = f"{reader}@example.org"
    responses = [
        portal_client.http.post(
            "/sign-in", data={"email": submitted_address}, headers={"Host": "evil.example"}
        ).text.replace(submitted_address, "")
        for submitted_address in [address] * 5 + ["nobody@example.org"]
    ]
    assert len(set(responses)) == 1
    link = wait_for_emailed_link(system, address, "enter", count=3)
    assert link.startswith(system.portal_url)
    assert portal_client.http.get(link).is_success
    portal_client.sign_in(link)
    assert portal_client.http.post(link).status_code == 404
    assert (
        sum(
            m["To"] == address and "Sign in" in m["Subject"]
            for m in system.smtp_server.accepted_emails
        )
        == 3
    )
    cookie = portal_client.http.cookies["paperwake"]
    portal_client.post("/sign-out")
    assert httpx.get(
        f"{system.portal_url}/feed", cookies={"paperwake": cookie}, trust_env=False
    ).is_redirect


def test_volunteers_rate_blind_and_the_operator_gets_counts(system, reader):
    portal_client = PortalClient(system, reader)
    system.run_cli("study", "start", "hybrid", "concept-tree")
    page = portal_client.post("/study")
    assert not page.xpath("//*[@class='reason']")
    names = set(page.xpath("//*[@type='radio']/@name"))
    assert 10 <= len(names) <= 20
    portal_client.post("/study", **dict.fromkeys(names, "2"))
    system.run_cli("study", "stop")
    assert re.search(r"concept-tree +0\.0 +10\.0 +10\.0", system.run_cli("study", "report").stdout)
