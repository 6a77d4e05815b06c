"""Two libraries and their readers, on a small synthetic catalogue."""

from datetime import UTC, datetime
from itertools import count

import httpx
from lxml import html

from tests.support.mail_server import get_plain_text_body
from tests.support.portal import PortalClient, wait_for_emailed_link

TODAY = str(datetime.now(UTC).date())
_unique_numbers = count(1)


class SourceApiClient:
    def __init__(self, system, source):
        self.system = system
        self.api = system.create_source_client(source)

    def push_papers(self, *records, backfill=False):
        self.api.post("papers", json=records, params={"backfill": backfill}).raise_for_status()

    def subscribe_author(self, author, address):
        response = self.api.post("subscribers", json={"author": author, "email": address})
        return response.json()["results"][0]["status"]

    def get_subscription(self, author):
        response = self.api.get(f"subscribers/{author}")
        return None if response.status_code == 404 else response.raise_for_status().json()

    def get_feed_ids(self, author):
        response = self.api.get(f"authors/{author}/feed", params={"top": 200})
        return [pick["id"] for pick in response.raise_for_status().json()["picks"]]

    def save_paper(self, author, paper_id):
        self.api.post("feedback", json=[{"author": author, "paper": paper_id}]).raise_for_status()

    def open_portal(self, author):
        portal_client = PortalClient(self.system)
        portal_client.sign_in(self.api.post("sign-in-links", json={"author": author}).json()["url"])
        return portal_client


class SyntheticAuthor:
    """A synthetic author with one paper, an ORCID and an address, all unique."""

    def __init__(self, library, name=None):
        number = next(_unique_numbers)
        self.id = f"author{number}"
        self.name = name or f"Given{number}x Family{number}x"
        self.orcid = f"0000-0001-0000-{number:04}"
        self.address = f"{self.id}@example.org"
        self.paper = build_unique_paper(
            authors=[{"id": self.id, "name": self.name, "orcid": self.orcid}]
        )
        library.push_papers(self.paper, backfill=True)

    def build_citing_paper(self):
        return build_unique_paper(references=[self.paper["id"]])


def build_unique_paper(**fields):
    number = next(_unique_numbers)
    title = " ".join(f"{word}{number}x" for word in ("alpha", "beta", "gamma", "delta"))
    paper = {"id": f"10.1000/{number}", "title": title, "published": TODAY}
    return paper | {"authors": [{"id": f"stranger{number}"}]} | fields


def flush_and_get_emails(system, address, paper):
    """Send all waiting alerts, and return every mail to `address` that has `paper`."""
    system.flush_digests()
    return [
        mail
        for mail in system.smtp_server.accepted_emails
        if mail["To"].casefold() == address and f". {paper['title']}" in get_plain_text_body(mail)
    ]


def alert_author(library, author):
    """Push a paper that cites `author`, and return the mails about it."""
    library.system.wait_for_empty_backlog()
    paper = author.build_citing_paper()
    library.push_papers(paper)
    return flush_and_get_emails(library.system, author.address, paper)


def click_unsubscribe(mail):
    url = mail["List-Unsubscribe"].strip("<>")
    httpx.post(url, data={"List-Unsubscribe": "One-Click"}, trust_env=False).raise_for_status()


def request_sign_up(system, author, link_number=1):
    """Return the confirmation link of a sign-up that claims the author's paper."""
    portal_client = PortalClient(system)
    fields = {"name": author.name, "orcid": author.orcid, "email": author.address}
    page = portal_client.http.post("/join", data=fields).raise_for_status()
    own_paper_keys = html.fromstring(page.text).xpath("//*[@name='own'][@checked]/@value")
    portal_client.http.post("/join/send", data=fields | {"own": own_paper_keys}).raise_for_status()
    return wait_for_emailed_link(system, author.address, "confirm", link_number)


def complete_sign_up(system, author, link_number=1):
    portal_client = PortalClient(system)
    portal_client.sign_in(request_sign_up(system, author, link_number))
    return portal_client


def sign_in_by_mail(system, address):
    portal_client = PortalClient(system)
    portal_client.http.post("/sign-in", data={"email": address}).raise_for_status()
    portal_client.sign_in(wait_for_emailed_link(system, address, "enter"))
    return portal_client


def get_export(portal_client):
    return portal_client.http.get("/export").raise_for_status().json()
