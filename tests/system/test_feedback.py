from datetime import timedelta

from tests.support.catalogues import LAST_PUBLICATION_DATE, generate_papers
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper


def test_a_dislike_moves_the_next_ranking_and_stops_a_waiting_alert(system, reader):
    system.push_papers(disliked_paper := make_relevant_paper(reader, "unwanted"))
    system.wait_for_empty_backlog()

    def get_scores():
        return {pick["id"]: pick["score"] for pick in system.get_feeds([reader], top=8)[reader]}

    scores_before = get_scores()
    system.client.post(
        "feedback", json=[{"author": reader, "paper": "unwanted", "verdict": "Disliked"}]
    )
    scores_after = get_scores()
    assert "unwanted" in scores_before.keys() - scores_after.keys()
    assert any(
        scores_after[id_] < scores_before[id_] - 0.1
        for id_ in scores_before.keys() & scores_after.keys()
    )
    system.flush_digests()
    assert not [
        mail
        for mail in system.smtp_server.find_emails_with_paper(disliked_paper["title"])
        if reader in mail["To"]
    ]
    system.client.post(
        "feedback", json=[{"author": reader, "paper": "unwanted", "verdict": "none"}]
    )
    assert get_scores() == scores_before


def test_a_reader_with_no_papers_gets_a_feed_from_a_file_of_saves(system):
    saved_papers = SAMPLE_PAPERS[5::12][:3]
    rows = "".join(f"student,{paper['id']},,9 May 2024\n" for paper in saved_papers)
    input_path = system.write_input_file(
        f"author,paper,verdict,date\n{rows}student,x,adore,\n", ".csv"
    )
    result = system.run_cli("feedback", input_path, status=1)
    assert (result.stdout, result.stderr.startswith(f"{input_path}:5: verdict")) == (
        "Recorded 3 (1 refused).\n",
        True,
    )
    assert system.subscribe_authors("student") == ["subscribed"]
    picks = system.get_feeds(["student"], top=5)["student"]
    assert {pick["venue"] for pick in picks} == {saved_papers[0]["venue"]}
    assert "which you saved" in picks[0]["reason"]


def test_a_month_of_off_topic_papers_sends_nothing(empty_system):
    """They outnumber the catalogue, so the model is fitted anew in the middle of them."""
    empty_system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS)
    off_topic_papers = generate_papers(size=900, people=240, days=30)
    for day in range(30):
        empty_system.push_papers(
            *(
                paper | {"published": str(LAST_PUBLICATION_DATE + timedelta(day + 1))}
                for paper in off_topic_papers[30 * day :][:30]
            )
        )
        if day % 6 == 5:
            empty_system.flush_digests()
    assert empty_system.get_status()["model"] == 2
    assert empty_system.smtp_server.accepted_emails == []
    empty_system.push_papers(make_relevant_paper(SAMPLE_AUTHOR_IDS[0], "on-topic"))
    empty_system.flush_digests()
    assert f"{SAMPLE_AUTHOR_IDS[0]}@example.org" in [
        mail["To"] for mail in empty_system.smtp_server.accepted_emails
    ]
