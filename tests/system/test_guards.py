import gzip
import json
import os
import re
import resource
import signal
from pathlib import Path

import httpx
import pytest
import redis
import trustme

from paperwake.portal.routes import sign_in, sign_up, signed_links
from paperwake.portal.service import PAGE_ROUTERS
from tests.support.catalogues import make_paper, make_work_key
from tests.support.mail_server import get_plain_text_body
from tests.support.portal import PortalClient
from tests.support.sample import get_sample_papers_by_author, make_relevant_paper
from tests.support.system import run_system, wait_until

# The routes that accept a key of another source with every scope except admin.
NON_ADMIN_ROUTE_PATTERN = re.compile(
    r"/v1/(papers|subscribers|feedback|feeds|authors|sign-in|status)"
)


def test_every_api_route_refuses_no_key_a_wrong_key_and_another_sources_key(system, reader):
    other_client = system.create_source_client("stranger")
    initial_state = system.client.get(f"subscribers/{reader}")
    body = {"author": reader, "authors": [reader], "email": "thief@example.org"}
    routes = [
        (m, path)
        for path, operations in system.client.get("openapi.json")["paths"].items()
        for m in operations
    ]
    assert len(routes) >= 35
    for method, path in routes:
        url = system.api_url + re.sub("{.*?}", reader, path)
        for headers in {}, {"Authorization": "Bearer wrong"}:
            assert httpx.request(method, url, headers=headers, trust_env=False).status_code == 401
        as_owner = other_client.request(method, url, params={"source": "default"}, json=body)
        assert as_owner.status_code == 403 or path == "/v1/status", path
        response = other_client.request(method, url, json=body | {"author": f"@default/{reader}x"})
        assert response.status_code == 403 or NON_ADMIN_ROUTE_PATTERN.match(path), path
        assert initial_state["email"] not in response.text + as_owner.text
    assert system.client.get(f"subscribers/{reader}") == initial_state


def list_portal_routes(routers):
    return [
        (method, route.path)
        for router in routers
        for route in router.routes
        for method in route.methods
    ]


def test_every_page_refuses_no_session_a_forged_one_and_anothers_form(system, reader):
    public_routers = sign_up.router, sign_in.router, signed_links.router
    owner = PortalClient(system, reader)
    other = PortalClient(system, get_sample_papers_by_author(reader)[0]["authors"][-1]["id"])
    other.csrf_token = other.csrf_token if other.csrf_token != owner.csrf_token else "0"
    private_routes = [
        *list_portal_routes(router for router in PAGE_ROUTERS if router not in public_routers),
        ("POST", "/sign-out"),
    ]
    assert len(private_routes) >= 20
    session = owner.http.cookies["paperwake"]
    atom_tokens = re.findall(
        r"/atom/(\S+)", owner.get_page("/settings").xpath("string(//*[@readonly]/@value)")
    )
    for method, path in private_routes:
        url = system.portal_url + re.sub("{.*?}", "1", path)
        for cookie in "", session[:-3] + "AAA", *atom_tokens:
            response = httpx.request(method, url, cookies={"paperwake": cookie}, trust_env=False)
            assert response.headers.get("location") == "/sign-in", path
        if method == "POST":
            assert owner.http.post(url, data={"csrf": other.csrf_token}).status_code == 403, path
            foreign_origin = {"Origin": "https://evil.example"}
            assert (
                owner.http.post(
                    url, data={"csrf": owner.csrf_token}, headers=foreign_origin
                ).status_code
                == 403
            )
    for method, path in list_portal_routes(public_routers):
        if "{token}" in path:
            assert owner.http.request(method, path.format(token=session)).status_code == 404, path
    assert "default-src 'none'" in owner.http.get("/feed").headers["content-security-policy"]


def test_a_forwarded_alert_opens_nothing_but_its_own_papers(system, reader):
    system.push_papers(paper := make_relevant_paper(reader, "forwarded"))
    system.flush_digests()
    (mail,) = (
        candidate
        for candidate in system.smtp_server.find_emails_with_paper(paper["title"])
        if reader in candidate["To"]
    )
    other_client = PortalClient(system)
    for link in re.findall(rf"{system.portal_url}\S+", get_plain_text_body(mail)):
        response = other_client.http.get(link)
        assert f"{reader}@" not in response.text
        assert not other_client.http.cookies
    rating_url = re.findall(r"\S+/rate/\S+", get_plain_text_body(mail))[0]
    unrelated_paper_id = get_sample_papers_by_author(reader)[0]["id"]
    assert (
        "0 ratings"
        in other_client.http.post(
            rating_url, data={f"p{make_work_key(unrelated_paper_id)}": "4"}
        ).text
    )


def test_input_past_a_limit_is_refused_within_a_cap_on_memory(system):
    gateway = system.get_child_pid("serve gateway")
    api = system.create_source_client("limits")
    virtual_bytes = (
        int(Path(f"/proc/{gateway}/statm").read_text().split()[0]) * resource.getpagesize()
    )
    resource.prlimit(gateway, resource.RLIMIT_AS, (virtual_bytes + 2**30, resource.RLIM_INFINITY))
    nested_entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    article = (
        "<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID>1</PMID><Article><ArticleTitle>"
    )
    article += (
        "&e12; &file;</ArticleTitle></Article></MedlineCitation></PubmedArticle></PubmedArticleSet>"
    )
    private_path = system.write_input_file("private words")
    entities = f'<!ENTITY e0 "ha">{nested_entities}<!ENTITY file SYSTEM "file://{private_path}">'
    try:
        for path, content, status in (
            ("papers", bytes(65 * 2**20), 413),
            ("papers", gzip.compress(bytes(2**24)) * 256, 400),
            ("papers", b'{"id": "a"}\n' * 10_001, 400),
            ("papers", b"[" * 10**6, 400),
            ("papers", json.dumps({"id": "a", "title": "x" * 10_001}), 422),
            ("papers", json.dumps({"id": "a", "references": ["r"] * 50_001}), 422),
            ("subscribers", b"[" * 10**6, 400),
            ("subscribers", b"[" + b"{}," * 4 * 10**6 + b"{}]", 400),
            ("feedback", bytes(17 * 2**20), 413),
        ):
            response = api.post(path, content=content, headers={"Content-Type": "application/json"})
            assert (response.status_code, len(response.content) < 1000) == (status, True), content[
                :20
            ]
        api.post("papers?backfill=true", content=f"<!DOCTYPE x [{entities}]>{article}")
        assert not re.search("haha|private", api.get("papers/pmid:1").text)
    finally:
        resource.prlimit(gateway, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert system.get_child_pid("serve gateway") == gateway


@pytest.fixture(scope="module")
def tls_system(tmp_path_factory):
    """A system with TLS between its services, and low backlog and rate limits."""
    directory = tmp_path_factory.mktemp("strict")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        directory / "own.pem"
    )
    tls = {
        "tls_cert": directory / "own.pem",
        "tls_key": directory / "own.pem",
        "tls_ca": directory / "ca.pem",
    }
    with run_system(directory, max_backlog=5, api_rate=20, **tls) as system:
        system.load_catalogue([make_paper("mine", "Coral reefs", ["me"])], ["me"])
        yield system


def test_redis_and_grpc_work_over_tls_and_not_without(tls_system):
    tls_system.push_papers(make_paper("theirs", "Coral reefs again", ["oak"], ["mine"]))
    tls_system.flush_digests()
    assert tls_system.smtp_server.find_emails_with_paper("Coral reefs again")
    plaintext_url = (
        tls_system.data_directory.read_variables()["PAPERWAKE_REDIS_URL"]
        .replace("rediss", "redis")
        .split("?")[0]
    )
    with pytest.raises(redis.ConnectionError):
        redis.Redis.from_url(plaintext_url).ping()


def push_until_status(api, status, name):
    def push_paper():
        response = api.post("papers", json=make_paper(f"{name}-{os.urandom(4).hex()}"))
        return response if response.status_code == status else None

    return wait_until(push_paper)


def test_a_full_or_failing_redis_refuses_pushes_and_the_system_recovers(tls_system):
    api = tls_system.create_source_client(
        key=tls_system.data_directory.read_variables()["PAPERWAKE_API_KEY"]
    )
    snapshot_path = tls_system.data_directory.redis_directory / "dump.rdb"
    tls_system.redis.config_set("maxmemory", 1)
    assert push_until_status(api, 503, "full").headers["Retry-After"]
    assert (
        api.post("subscribers", json={"author": "x", "email": "x@example.org"}).status_code == 503
    )
    tls_system.redis.config_set("maxmemory", 0)
    push_until_status(api, 200, "memory-freed")
    snapshot_path.mkdir()  # so that a snapshot fails, which stops all writes
    tls_system.redis.config_set("save", "3600 1")
    tls_system.redis.bgsave()
    assert push_until_status(api, 503, "broken").headers["Retry-After"]
    tls_system.redis.config_set("save", "")
    push_until_status(api, 200, "repaired")
    tls_system.wait_for_empty_backlog()
    assert "Traceback" not in tls_system.read_log()


def test_a_backlog_and_an_exceeded_rate_limit_get_a_429(tls_system):
    api = tls_system.create_source_client()
    classifier = tls_system.get_child_pid("serve classifier")
    os.kill(classifier, signal.SIGSTOP)
    try:
        assert "classifier is far behind" in push_until_status(api, 429, "behind").text
    finally:
        os.kill(classifier, signal.SIGCONT)
    tls_system.wait_for_empty_backlog()
    assert 429 in (api.get("nothing").status_code for _ in range(200))


def test_secrets_are_never_logged_and_can_be_rotated(tls_system):
    tls_system.push_papers(make_paper("later", "Reefs of coral", ["elm"], ["mine"]))
    tls_system.flush_digests()
    initial_state = tls_system.data_directory.read_variables()
    portal_client = PortalClient(tls_system, "me")
    tls_system.stop_services()
    tls_system.up_options = ["--rotate-secrets"]
    tls_system.start_services()
    assert (
        tls_system.create_source_client(key=initial_state["PAPERWAKE_API_KEY"])
        .get("status")
        .status_code
        == 401
    )
    assert portal_client.http.get("/feed").url.path == "/sign-in"
    assert portal_client.http.post(
        tls_system.smtp_server.accepted_emails[-1]["List-Unsubscribe"].strip("<>")
    ).is_success
    password = re.findall("//:(.*)@", initial_state["PAPERWAKE_REDIS_URL"])
    for secret in initial_state["PAPERWAKE_API_KEY"], initial_state["PAPERWAKE_SECRET"], *password:
        assert secret not in tls_system.read_log()
