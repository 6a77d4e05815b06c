"""Metrics, status, logs and traces, of one system through which a few papers have gone."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.redis import keys
from tests.support.catalogues import make_paper, make_work_key
from tests.support.collector import get_otlp_attribute, run_otlp_collector
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import run_system, wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]
READER = SAMPLE_AUTHOR_IDS[0]
BURST_SIZE = 30
STAGES = ["accepted", "classified", "ranked", "awaiting mail", "mailed"]


@pytest.fixture(scope="module")
def monitored_system(tmp_path_factory):
    with run_otlp_collector() as (endpoint, spans), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "200")
        with run_system(tmp_path_factory.mktemp("watched"), log_format="json") as system:
            patch.undo()
            system.load_catalogue(SAMPLE_PAPERS[-120:], SAMPLE_AUTHOR_IDS[:8])
            system.push_papers(
                make_relevant_paper(READER, "first"), make_relevant_paper(READER, "second")
            )
            system.flush_digests()
            burst = [make_paper(f"burst{n}", published="1990") for n in range(BURST_SIZE)]
            system.create_source_client("secret-library").post(
                "papers", json=burst
            ).raise_for_status()
            system.wait_for_empty_backlog()
            system.spans = spans
            yield system


def scrape_metrics(system):
    with system.create_source_client(
        key=system.data_directory.read_variables()["PAPERWAKE_API_KEY"]
    ) as operator:
        text = operator.get("metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def sum_samples(samples, name, **labels):
    matching_samples = (sample for sample in samples if sample.name == f"paperwake_{name}")
    return sum(
        sample.value for sample in matching_samples if labels.items() <= sample.labels.items()
    )


def read_json_logs(system):
    return [json.loads(line) for line in system.read_log().splitlines() if line.startswith("{")]


def test_the_rules_and_the_dashboard_use_only_what_is_exported(monitored_system):
    (group,) = yaml.safe_load((REPOSITORY_ROOT / "deploy/monitoring/alerts.yaml").read_text())[
        "groups"
    ]
    panels = json.loads((REPOSITORY_ROOT / "deploy/monitoring/dashboard.json").read_text())[
        "panels"
    ]
    queries = [(rule["expr"], rule["annotations"]["summary"]) for rule in group["rules"]]
    queries += [(t["expr"], t.get("legendFormat", "")) for p in panels for t in p["targets"]]
    samples = scrape_metrics(monitored_system)
    for query, caption in queries:
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert set(re.findall(r"{{\W*(?:labels\.)?(\w+)", caption)) <= grouped, caption
        selectors = re.findall(r"(paperwake_\w+)(?:{(.*?)})?", query)
        assert selectors, query
        for name, matchers in selectors:
            expected_labels = dict(re.findall(r'(\w+)\W+"(.*?)"', matchers)).items()
            label_sets = (sample.labels for sample in samples if sample.name == name)
            assert any(
                expected_labels <= label_set.items() and grouped <= label_set.keys()
                for label_set in label_sets
            ), query
    manual = (REPOSITORY_ROOT / "docs/monitoring.md").read_text()
    for name in {re.sub("^paperwake_|_(bucket|count|sum)$", "", sample.name) for sample in samples}:
        assert f"`{name}`" in manual


def test_metrics_and_status_count_what_happened_and_metrics_name_nobody(monitored_system, tmp_path):
    wait_until(
        lambda: (
            sum_samples(scrape_metrics(monitored_system), "feed_latency_seconds_count")
            == 2 + BURST_SIZE
        )
    )
    wait_until(
        lambda: (
            sum_samples(scrape_metrics(monitored_system), "mails_total")
            == len(monitored_system.smtp_server.accepted_emails)
            > 0
        )
    )
    assert sum_samples(scrape_metrics(monitored_system), "backup_timestamp_seconds") == 0
    monitored_system.run_cli("backup", tmp_path / "backup")
    assert monitored_system.redis.hexists(keys.LAST_PUSHES, "secret-library")
    monitored_system.redis.hset(keys.LAST_PUSHES, "secret-library", time.time() - 5 * 86_400)
    samples = scrape_metrics(monitored_system)
    statistics = json.loads(monitored_system.run_cli("status", "--json").stdout)["vitals"]
    added = sum_samples(samples, "records_total", outcome="added")
    assert added == statistics["records"]["added"] == 120 + 2 + BURST_SIZE
    daily = sum_samples(samples, "mail_latency_seconds_bucket", cadence="daily", le="300.0")
    assert daily == statistics["to_mail"]["daily"]["count"] >= 2
    assert sum_samples(samples, "backup_timestamp_seconds") == statistics["last_backup"] > 0
    assert sum_samples(samples, "silent_sources") == 1
    assert not re.search(r"secret-library|@|127\.0|example", str(samples))
    output = monitored_system.run_cli("status").stdout
    assert "secret-library (last sent 5 d ago)" in output
    assert re.search(r"To feed +half within", output)
    assert monitored_system.create_source_client().get("status").json()["vitals"] is None


def test_logs_follow_a_pushed_paper_but_not_an_import_or_all_of_a_burst(monitored_system):
    lines = read_json_logs(monitored_system)
    assert {line["event"] for line in lines if line.get("paper") == "first"} == set(STAGES)
    papers = {line["paper"] for line in lines if line["event"] in STAGES}
    assert papers.isdisjoint(paper["id"] for paper in SAMPLE_PAPERS)
    assert "@secret-library/burst0" in papers
    assert len(papers) < BURST_SIZE


def test_each_paper_of_a_batch_has_a_trace_from_the_gateway_to_its_mail(monitored_system):
    def get_spans_by_stage(id_):
        return {
            s.name: s for _, s in monitored_system.spans if get_otlp_attribute(s, "paper.id") == id_
        }

    wait_until(
        lambda: (
            get_spans_by_stage("first").keys() == get_spans_by_stage("second").keys() == set(STAGES)
        )
    )
    for id_ in "first", "second":
        spans = [get_spans_by_stage(id_)[name] for name in STAGES]
        parents = [b"", *(span.span_id for span in spans[:3]), spans[0].span_id]
        assert [span.parent_span_id for span in spans] == parents
        (trace,) = {span.trace_id.hex() for span in spans}
        assert {
            e["trace_id"] for e in read_json_logs(monitored_system) if e.get("paper") == id_
        } == {trace}
    first_span = get_spans_by_stage("first")["ranked"]
    second_span = get_spans_by_stage("second")["ranked"]
    assert first_span.trace_id != second_span.trace_id
    assert [link.span_id for link in second_span.links] == [first_span.span_id]
    call_span_ids = {
        span.span_id
        for _, span in monitored_system.spans
        if span.parent_span_id == first_span.span_id
    }
    called_services = {
        service for service, span in monitored_system.spans if span.parent_span_id in call_span_ids
    }
    assert called_services == {"graph-walk", "profiler"}


def test_a_dead_letter_names_its_paper_in_the_log_in_the_list_and_to_why(monitored_system):
    work = make_work_key(id_ := SAMPLE_PAPERS[-1]["id"])
    stored = monitored_system.redis.hget(keys.get_work_table_key(work), work)
    monitored_system.redis.hset(keys.get_work_table_key(work), work, stored[:8] + b"\xff damaged")
    monitored_system.redis.xadd(
        keys.PAPERS, {STREAM_PAYLOAD_FIELD: WorkChanged(key=work).SerializeToString()}, id="0-*"
    )
    wait_until(
        lambda: any("dead letters" in line["event"] for line in read_json_logs(monitored_system))
    )
    monitored_system.redis.hset(keys.get_work_table_key(work), work, stored)
    assert {
        line["paper"] for line in read_json_logs(monitored_system) if line["level"] == "error"
    } == {id_}
    assert f"  {id_}  DecodeError" in monitored_system.run_cli("dead-letters").stdout
    assert "among the dead letters" in monitored_system.run_cli("why", READER, id_).stdout
    assert sum_samples(scrape_metrics(monitored_system), "dead_letters") == 1


def test_without_an_endpoint_the_sdk_is_not_imported():
    script = """
import sys, paperwake.notifier.service
from paperwake.shared.observability import tracing
tracing.start_tracing("notifier")
with tracing.start_spans("stage", "CONSUMER", [tracing.SpanSpec("", {})]):
    sys.exit("opentelemetry.sdk.trace" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)
