"""The external names that a running system reveals."""

import re
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
import yaml
from lxml import html
from prometheus_client.parser import text_string_to_metric_families

from tests.contract.openapi_names import list_api_names, list_portal_names
from tests.contract.portal_scenario import visit_every_page
from tests.support.system import run_system

INSTRUMENTATION_DIRECTORY = Path(__file__).with_name("instrumentation")
ALERT_RULES_FILE = Path(__file__).parents[2] / "deploy/monitoring/alerts.yaml"
NUMERIC_LABELS = {"le", "replica", "server"}


def list_system_names(scratch_directory):
    """Return sets of names by kind, including those that the instrumentation recorded."""
    trace_file = scratch_directory / "trace"
    variables = {"PYTHONPATH": str(INSTRUMENTATION_DIRECTORY), "CONTRACT_TRACE_FILE": trace_file}
    names_by_kind = defaultdict(set)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        with run_system(scratch_directory) as system:
            default_model = system.client.get("model")
            responses = visit_every_page(system)
            operator_key = system.data_directory.read_variables()["PAPERWAKE_API_KEY"]
            metrics_text = (
                system.create_source_client(key=operator_key)
                .get("/metrics")
                .raise_for_status()
                .text
            )
            portal_document = httpx.get(f"{system.portal_url}/openapi.json", trust_env=False).json()
            names_by_kind["openapi"].update(list_api_names(system.client.get("openapi.json")))
            names_by_kind["json_fields"].update(
                list_json_fields("/v1/model ", system.client.get("model") | {"relation_weights": 0})
            )
            names_by_kind["redis"].update(list_key_suffixes(system.redis.scan_iter()))
            for key in "{log}:versions", "{log}:intake":
                fields = system.redis.hkeys(key)
                names_by_kind["redis"].update(f"field {key} {field.decode()}" for field in fields)
    (export,) = (response for response in responses if response.url.path == "/export")
    names_by_kind["json_fields"].update(list_json_fields("my-data.json ", export.json()))
    names_by_kind["features"].update(list_model_names(default_model))
    names_by_kind["metrics"].update(list_metric_names(metrics_text), list_alert_rule_names())
    names_by_kind["portal"].update(list_portal_names(portal_document), list_page_names(responses))
    for line in trace_file.read_text(encoding="utf-8").splitlines():
        kind, name = line.split("\t")
        names_by_kind[kind].add(name)
    return names_by_kind


def list_key_suffixes(redis_keys):
    """Yield the names of the tables' secondary indexes."""
    for key in redis_keys:
        if match := re.fullmatch(r"\{[sw]\d+\}:[\w-]+:([a-z-]+)", key.decode()):
            yield f"key *:{match[1]}"


def list_json_fields(prefix, value):
    if isinstance(value, dict):
        for field, child in value.items():
            yield f"{prefix}.{field}"
            yield from list_json_fields(f"{prefix}.{field}", child)
    elif isinstance(value, list):
        for element in value:
            yield from list_json_fields(prefix, element)


def list_model_names(model):
    """A metapath is pinned by its tokens, since `fit-defaults` may select other metapaths."""
    for weight in *model["hybrid"], *model["pra"]:
        if ": " in weight["signal"]:
            yield f"feature {weight['signal']}"
        else:
            yield from (f"metapath token {token}" for token in weight["signal"].split())
    yield from (f"restart walk relation {name}" for name in model["relation_weights"])


def list_metric_names(metrics_text):
    for family in text_string_to_metric_families(metrics_text):
        for sample in family.samples:
            yield f"{sample.name} {family.type}"
            for label, value in sample.labels.items():
                yield f"{sample.name} label {label}"
                if label not in NUMERIC_LABELS:
                    yield f"{sample.name} label {label}={value}"


def list_alert_rule_names():
    for group in yaml.safe_load(ALERT_RULES_FILE.read_text(encoding="utf-8"))["groups"]:
        yield from (f"alert {rule['alert']}" for rule in group["rules"])


def list_page_names(responses):
    for response in responses:
        yield from (f"cookie {name}" for name in response.cookies)
        if "text/html" in response.headers.get("content-type", ""):
            page = html.fromstring(response.text)
            for name in page.xpath("//form//*[@name][not(@type='radio')]/@name"):
                yield f"form field {name}"
            for value in page.xpath("//button[@name='action']/@value"):
                yield f"form field action={value}"
            for path in page.xpath("//@href[starts-with(., '/static/')] | //script/@src"):
                yield f"GET {path}"
