"""A session that makes the portal and the notifier render every template."""

import httpx
from lxml import html

from tests.support.portal import PortalClient, wait_for_emailed_link
from tests.support.sample import (
    SAMPLE_AUTHOR_IDS,
    SAMPLE_PAPERS,
    get_sample_papers_by_author,
    make_relevant_paper,
)

AUTHOR = SAMPLE_AUTHOR_IDS[0]
ADDRESS = f"{AUTHOR}@example.org"


def visit_every_page(system):
    """Return every HTTP response of the portal."""
    responses = []

    def record_response(response):
        response.read()
        responses.append(response)

    homonyms = [
        {"id": f"homonym-{index}", "title": title, "authors": [{"id": title, "name": "Wei Wang"}]}
        for index, title in enumerate(["Sagas", "Quasars"])
    ]
    system.load_catalogue([*SAMPLE_PAPERS, *homonyms], [AUTHOR])
    visitor = PortalClient(system, AUTHOR)
    visitor.http.event_hooks["response"].append(record_response)
    visit_mailed_pages(system, visitor.http)
    visit_account_pages(system, visitor)
    with httpx.Client(
        base_url=system.portal_url, trust_env=False, event_hooks={"response": [record_response]}
    ) as anonymous:
        visit_sign_up_pages(system, anonymous)
        visit_shared_address_pages(system, visitor, anonymous)
    return responses


def visit_mailed_pages(system, client):
    system.push_papers(make_relevant_paper(AUTHOR, "alerted", url="https://example.org/alerted"))
    system.flush_digests()
    for kind in "rate", "unsubscribe":
        client.get(wait_for_emailed_link(system, ADDRESS, kind)).raise_for_status()


def visit_account_pages(system, visitor):
    paper_path = visitor.get_page("/feed").xpath("//article/form/@action")[0]
    visitor.post(paper_path, action="save", back="/feed")
    quiet_form = {"csrf": visitor.csrf_token, "action": "save", "quietly": "1"}
    assert visitor.http.post(paper_path, data=quiet_form).status_code == 204
    topic = visitor.get_page("/profile").xpath("//input[@name='label']/@value")[0]
    visitor.post("/profile/topics", label=topic, action="boost")
    visitor.post("/profile/rules", kind="keyword", name="quasars", action="mute")
    visitor.post("/profile/rules", kind="author", name="Wei Wang", action="follow")
    visitor.post("/profile/names", names="Wei Wang")
    visitor.post("/interests/0", name="Sagas", words="sagas", action="save")
    system.client.post("study", json={"methods": ["hybrid", "tfidf"]})
    visitor.post("/study")
    for path in "/feed", "/older", "/search?q=sagas", "/library", "/yours", "/interests/0":
        visitor.get_page(path)
    (atom_url,) = visitor.get_page("/settings").xpath("//input[contains(@value, '/atom/')]/@value")
    for path in atom_url, "/export":
        visitor.http.get(path).raise_for_status()
    assert visitor.http.get("/no-such-page").status_code == 404


def visit_sign_up_pages(system, client):
    (name,) = {
        author["name"]
        for author in get_sample_papers_by_author(AUTHOR)[0]["authors"]
        if author["id"] == AUTHOR
    }
    form = {"name": name, "email": "new@example.org", "topics": "sagas"}
    assert client.post("/join", data=form | {"email": "invalid"}).status_code == 400
    assert html.fromstring(client.post("/join", data=form).text).xpath("//input[@name='own']")
    client.post("/join/send", data=form).raise_for_status()
    client.get(wait_for_emailed_link(system, form["email"], "confirm")).raise_for_status()
    assert client.post("/sign-in", data={"email": "invalid"}).status_code == 400
    client.post("/sign-in", data={"email": ADDRESS}).raise_for_status()
    sign_in_link = wait_for_emailed_link(system, ADDRESS, "enter")
    client.get(sign_in_link).raise_for_status()
    assert client.post(sign_in_link).is_redirect


def visit_shared_address_pages(system, platform_visitor, address_owner):
    system.client.post("subscribers", json={"author": SAMPLE_AUTHOR_IDS[1], "email": ADDRESS})
    address_owner.get("/settings").raise_for_status()
    address_owner.post(wait_for_emailed_link(system, ADDRESS, "unsubscribe")).raise_for_status()
    platform_visitor.post("/settings/alerts", status=403, action="resume")
