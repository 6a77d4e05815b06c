"""The harvester routes. No harvester service runs, so the configured URLs are never requested."""

import httpx
import pytest
from fastapi import FastAPI

from paperwake.gateway.error_handlers import register_api_error_handlers
from paperwake.gateway.routes.harvesters import create_harvester_router
from paperwake.shared.repositories.harvesters import HarvesterRepository

URL = "http://127.0.0.1:9/oai"


@pytest.fixture
async def api_client(redis):
    app = FastAPI()
    register_api_error_handlers(app)
    app.include_router(create_harvester_router(redis))
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://app"
    ) as client:
        yield client


async def test_adding_twice_creates_one_harvester_and_api_keys_are_redacted(api_client, redis):
    full_url = f"{URL}?verb=ListRecords&metadataPrefix=arXiv&set=cs&key=hunter22"
    for body in [{"kind": "oai", "url": full_url}] * 2:
        name = (await api_client.post("/harvesters", json=body)).json()["name"]
    (stored,) = await HarvesterRepository(redis).list_harvesters()
    assert stored.source_config.url == f"{URL}?key=hunter22"
    assert stored.source_config.format == "arXiv"
    body_with_key = {"kind": "pubmed", "query": "yeast", "url": URL, "api_key": "hunter22"}
    assert (await api_client.post("/harvesters", json=body_with_key)).status_code == 200
    assert "hunter22" not in (await api_client.get("/harvesters")).text
    assert [(await api_client.delete(f"/harvesters/{name}")).status_code for _ in range(2)] == [
        200,
        404,
    ]
    assert (await api_client.post(f"/harvesters/{name}/run")).status_code == 404


@pytest.mark.parametrize(
    ("fields", "expected_detail"),
    [
        ({"url": ""}, "repository's url"),
        ({"url": "file:///tmp/records.xml"}, "http://"),
        ({"url": "http://me:hunter22@127.0.0.1/"}, "password"),
        ({"url": "http://[127.0.0.1"}, "http://"),
        ({"source": "My Library"}, "source"),
        ({"since": "2999-01-01"}, "since"),
        ({"every_hours": "nan"}, "every_hours"),
        ({"kind": "crossref"}, "a query or a filter"),
        ({"kind": "arxiv", "query": "all:dust", "set": "cs"}, "takes no set"),
        ({"kind": "bootstrap", "query": "Ada"}, "ORCID"),
        ({"kind": "pubmed", "query": "yeast", "api_key": "hunter22 x"}, "api_key"),
    ],
)
async def test_an_invalid_request_is_rejected_with_its_cause(api_client, fields, expected_detail):
    response = await api_client.post("/harvesters", json={"kind": "oai", "url": URL} | fields)
    assert response.status_code == 400
    assert "hunter22" not in response.text
    assert expected_detail in response.json()["detail"]
