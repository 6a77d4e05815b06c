from functools import partial

from tests.support.catalogues import LAST_PUBLICATION_DATE, make_paper
from tests.support.portal import PortalClient
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper


def get_explanation(system, author, id_):
    return " ".join(system.client.get(f"authors/{author}/why", params={"paper": id_})["sentences"])


def test_why_explains_the_outcome_for_each_paper(system):
    author = "why-reader"
    explain_paper = partial(get_explanation, system, "why-reader")
    make_similar_paper = partial(make_relevant_paper, SAMPLE_AUTHOR_IDS[1])
    own = make_similar_paper("why-own", authors=[{"id": author}])
    early = make_similar_paper("why-early", venue="Muted Letters")
    system.push_papers(own | {"references": [*own["references"], "why-cited"]}, early)
    assert "not a subscriber" in explain_paper("why-early")
    system.subscribe_authors(author)
    portal_client = PortalClient(system, author)
    portal_client.post("/profile/rules", kind="venue", name="Muted Letters", action="mute")
    # Citation alerts are left off, since they would be mailed beyond the cap.
    preferences = {"cadence": "CADENCE_WEEKLY", "zone": "UTC", "choosiness": 0}
    portal_client.post("/settings", cap=3, hour=system.env["PAPERWAKE_MAIL_HOUR"], **preferences)
    citing = [
        make_similar_paper(f"why-{n}", references=["why-own", *own["references"]]) for n in range(4)
    ]
    system.push_papers(make_similar_paper("why-backfilled"), backfill=True)
    system.push_papers(
        *citing,
        *map(make_similar_paper, ["why-cited", "why-dismissed", "why-deleted"]),
        make_similar_paper("why-old", published="2001"),
        make_similar_paper("why-untitled") | {"title": ""},
        make_similar_paper("why-muted", venue="Muted Letters"),
        make_paper(
            "why-unrelated",
            "Tidal mills of Brittany",
            ["miller"],
            published=str(LAST_PUBLICATION_DATE),
        ),
    )
    system.push_papers({"id": "why-deleted", "deleted": True})
    dismissal = {"author": author, "paper": "why-dismissed", "verdict": "dislike"}
    system.client.post("feedback", json=[dismissal])
    system.wait_for_empty_backlog()
    assert "An alert is waiting until" in explain_paper("why-0")
    assert "in their feed" in explain_paper("why-0")
    for id_, expected_text in {
        "unknown": "No paper has the id",
        "early": "before their subscription began",
        "own": "their own paper",
        "cited": "They have cited it",
        "dismissed": "They have dismissed it",
        "muted": "muted the venue “Muted Letters”",
        "deleted": "has been deleted",
        "old": "not recent",
        "untitled": "no title",
        "backfilled": "imported, backfilled",
        "unrelated": "is below their threshold",
    }.items():
        assert expected_text in explain_paper(f"why-{id_}")
        assert expected_text not in explain_paper("why-0")

    portal_client.post("/settings/alerts", action="pause", days="7")
    assert "An alert is waiting. Mail is paused until" in explain_paper("why-0")
    portal_client.post("/settings/alerts", action="resume")
    system.flush_digests()
    was_mailed = []
    for paper in citing:
        was_mailed.append(
            any(
                author in mail["To"]
                for mail in system.smtp_server.find_emails_with_paper(paper["title"])
            )
        )
        assert ("It was mailed to them on" if was_mailed[-1] else "had no room") in explain_paper(
            paper["id"]
        )
    assert set(was_mailed) == {True, False}
    portal_client.post("/settings/alerts", action="stop")
    assert "switched off" in system.run_cli("why", author, "why-unrelated").stdout

    other_client = system.create_source_client("stranger")
    known_paper_id = f"@default/{SAMPLE_PAPERS[0]['id']}"
    for name in author, f"@default/{author}", "nobody":
        response = other_client.get(f"authors/{name}/why", params={"paper": known_paper_id}).json()
        assert response == {
            "sentences": [f"{name!r} is not a subscriber of the source 'stranger'."]
        }
