"""An HTTP client for the portal, without a browser."""

import re

import httpx
from lxml import html

from tests.support.mail_server import get_plain_text_body
from tests.support.system import wait_until


def wait_for_emailed_link(system, address, kind, count=1):
    def find_links():
        texts = (
            get_plain_text_body(mail)
            for mail in system.smtp_server.accepted_emails
            if mail["To"] == address
        )
        return re.findall(rf"http\S+/{kind}/\S+", " ".join(texts))[count - 1 :]

    return wait_until(find_links)[0]


class PortalClient:
    def __init__(self, system, author=None):
        self.http = httpx.Client(
            base_url=system.portal_url, trust_env=False, follow_redirects=True, timeout=60
        )
        if author:
            self.sign_in(system.client.post("sign-in-links", json={"author": author})["url"])

    def sign_in(self, link):
        self.http.post(link).raise_for_status()
        (self.csrf_token,) = set(self.get_page("/settings").xpath("//*[@name='csrf']/@value"))

    def get_page(self, path):
        response = self.http.get(path)
        assert response.is_success, response.text
        return html.fromstring(response.text)

    def get_paper_titles(self, path="/feed?top=100"):
        return [
            heading.text_content().strip() for heading in self.get_page(path).xpath("//article/h2")
        ]

    def post(self, path, status=200, files=None, **fields):
        response = self.http.post(path, data={"csrf": self.csrf_token, **fields}, files=files)
        assert response.status_code == status, response.text
        return html.fromstring(response.text)
