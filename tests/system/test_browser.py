import re
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.catalogues import make_work_key
from tests.support.mail_server import get_plain_text_body
from tests.support.portal import wait_for_emailed_link
from tests.support.sample import get_sample_papers_by_author, make_relevant_paper

MARKUP = "<img src=x onerror=alert(1)> & 深層 العربية"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def assert_accessible(page):
    """Assert that `page` has no serious accessibility violation and no horizontal overflow."""
    violations = Axe().run(page).response["violations"]
    serious_violations = [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]
    assert not serious_violations, page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_load_state()
    assert_accessible(page)


def test_an_author_joins_is_alerted_dislikes_and_leaves(system, reader, browser):
    own_papers = get_sample_papers_by_author(reader)
    address = "joiner@example.org"
    name = next(author["name"] for author in own_papers[0]["authors"] if author["id"] == reader)
    page = browser.new_page(viewport={"width": 360, "height": 740}, timezone_id="Asia/Tokyo")
    page.goto(system.portal_url)
    assert_accessible(page)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("E-mail address").fill(address)
    click_button(page, "Find my papers")
    page.locator(f"[name=own][value='{make_work_key(own_papers[0]['id'])}']").uncheck()
    click_button(page, "Mail me my link")
    page.goto(link := wait_for_emailed_link(system, address, "confirm"))
    assert_accessible(page)
    click_button(page, "Confirm and see my feed")
    expect(page.get_by_role("article")).to_have_count(25)
    assert page.request.post(link).status == 404

    new_paper = make_relevant_paper(reader, "browsed")
    sibling = make_relevant_paper(reader, "sibling")
    new_paper["title"] += MARKUP
    system.push_papers(new_paper)
    system.push_papers(sibling, backfill=True)
    system.flush_digests()
    (mail,) = (
        candidate
        for candidate in system.smtp_server.find_emails_with_paper(new_paper["title"])
        if candidate["To"] == address
    )
    assert mail["Subject"].startswith("Cites you: ")

    def get_feed_titles():
        page.goto(f"{system.portal_url}/feed?top=100")
        return page.locator("article h2").all_inner_texts()

    titles_before = get_feed_titles()
    assert new_paper["title"] in titles_before
    assert page.locator("main img").count() == 0

    anonymous_page = browser.new_page(color_scheme="dark", viewport={"width": 360, "height": 740})
    anonymous_page.set_content(mail.get_body(("html",)).get_content())
    assert_accessible(anonymous_page)
    assert anonymous_page.locator("img").count() == 0
    anonymous_page.get_by_role("link", name="Not for me").click()
    expect(anonymous_page.get_by_label("No interest")).to_be_checked()
    assert_accessible(anonymous_page)
    assert get_feed_titles() == titles_before, "a mail scanner's GET changes nothing"
    click_button(anonymous_page, "Save ratings")
    titles_after = get_feed_titles()
    assert new_paper["title"] not in titles_after
    assert [*titles_after, sibling["title"]].index(sibling["title"]) > titles_before.index(
        sibling["title"]
    )

    first_article = page.get_by_role("article").first
    first_article.get_by_role("button", name="Dismiss").press("Enter")
    first_article.get_by_role("button", name="Undo").press("Enter")
    first_article.get_by_role("button", name="Save").press("Enter")
    expect(first_article.get_by_role("status")).to_contain_text("Saved")
    page.goto(f"{system.portal_url}/library")
    expect(page.get_by_role("article")).to_contain_text([titles_after[0]])

    subscriber_count = system.get_status()["subscribers"]
    anonymous_page.goto(re.findall(r"Unsubscribe: (\S+)", get_plain_text_body(mail))[0])
    assert_accessible(anonymous_page)
    assert system.get_status()["subscribers"] == subscriber_count
    click_button(anonymous_page, "Unsubscribe")
    assert system.get_status()["subscribers"] == subscriber_count - 1
    page.goto(f"{system.portal_url}/settings")
    expect(page.get_by_label("Time zone")).to_have_value("Asia/Tokyo")
    expect(page.get_by_text("Alerts are switched off.")).to_be_visible()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 360)])
def test_every_page_is_accessible(system, browser, scheme, width, reader):
    system.push_papers(
        *(
            make_relevant_paper(reader, f"wang-{n}")
            | {"authors": [{"id": f"w{n}", "name": "Li Wang"}]}
            for n in "12"
        ),
        backfill=True,
    )
    system.client.delete("study")
    system.client.post("study", json={"methods": ["hybrid", "tfidf"]})
    page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 740})
    link = system.client.post("sign-in-links", json={"author": reader})["url"]
    for url in (
        f"{system.portal_url}/sign-in",
        link.removesuffix("#now"),
        f"{system.portal_url}/nowhere",
    ):
        page.goto(url)
        assert_accessible(page)
    page.goto(link)
    page.wait_for_url("**/feed")
    paths = "feed?top=2 older?top=2 search?q=coral&top=2 library yours interests/0 settings profile"
    for path in paths.split():
        assert page.goto(f"{system.portal_url}/{path}").ok
        assert_accessible(page)
    page.get_by_label("Name or words").fill("Li Wang")
    click_button(page, "Follow")
    expect(page.get_by_role("heading", level=1)).to_have_text("Which Li Wang?")
    page.goto(f"{system.portal_url}/study")
    click_button(page, "Take part")
    system.client.delete("study")


def test_back_after_signing_out_shows_the_sign_in_page(system, browser):
    system.subscribe_authors("signs-out")
    page = browser.new_page()
    page.goto(system.client.post("sign-in-links", json={"author": "signs-out"})["url"])
    page.wait_for_url("**/feed")
    page.goto(f"{system.portal_url}/settings")
    click_button(page, "Sign out everywhere")
    page.go_back()
    expect(page).to_have_url(f"{system.portal_url}/sign-in")
    expect(page.get_by_label("Your Atom address")).to_have_count(0)
