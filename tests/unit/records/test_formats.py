import gzip
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from paperwake.cli.api_client.upload import upload_files
from paperwake.cli.main import app
from paperwake.gateway.batch_parsing import parse_record_batch
from paperwake.shared.errors import UserError
from paperwake.shared.records.formats.author_parsing import split_author_list
from paperwake.shared.records.formats.field_normalization import parse_partial_date
from paperwake.shared.records.formats.format_detection import read_records
from paperwake.shared.records.formats.markup import convert_tex_to_text, strip_markup
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.formats.validation import validate_entry
from tests.support.format_samples import (
    DOCUMENT_PARTS_BY_FORMAT,
    DUBLIN_CORE_RECORD,
    OAI_DOCUMENT_PREFIX,
    RIS_RECORD,
    SAMPLE_DOI,
    SAMPLE_ORCID,
    SAMPLE_TITLE,
    build_sample_document,
)


def parse_numbered_records(content):
    data = content.encode() if isinstance(content, str) else content
    return [
        (line_number, validate_entry(entry))
        for line_number, entry in read_records(io.BytesIO(data))
    ]


def parse_records(content):
    return [record for _, record in parse_numbered_records(content)]


def build_oai_document(first_record):
    """Return an OAI-PMH response with `first_record`, followed by a valid record."""
    return f"{OAI_DOCUMENT_PREFIX}{first_record}\n{DUBLIN_CORE_RECORD}</ListRecords></OAI-PMH>"


EXPECTED_FIELDS_BY_FORMAT = {
    "lines": {"id": "p1"},
    "array": {"id": "p1"},
    "openalex": {
        "id": "openalex:W1",
        "identifiers": ["pmid:7", "arxiv:2005.00001"],
        "references": ["openalex:W2"],
        "retracted": True,
    },
    "crossref": {
        "id": SAMPLE_DOI,
        "type": "preprint",
        "identifiers": ["10.1000/final"],
        "references": ["10.1000/a", "10.1000/b"],
    },
    "csl": {"id": SAMPLE_DOI},
    "pubmed": {"id": "pmid:7", "references": ["pmid:8"], "language": "de"},
    "dc": {"id": "oai:lib:1", "type": "thesis", "identifiers": []},
    "raw": {"id": "arxiv:2005.00001", "retracted": True},
    "atom": {"id": "arxiv:2005.00001", "concepts": ["cs.DS"], "retracted": False},
    "rss": {"id": "arxiv:2005.00001", "type": "preprint"},
    "medline": {"id": "pmid:7", "entities": {"mesh": ["Trees"], "chemical": ["Lignin"]}},
    "ris": {"id": SAMPLE_DOI, "keywords": ["one", "two"], "type": "conference-paper"},
    "bibtex": {"id": SAMPLE_DOI, "venue": "Graph Days"},
    "wos": {"id": "WOS:000000000000001", "references": ["10.1000/a"], "language": "fr"},
    "csv": {"id": "p1", "references": ["p2", "10.1000/a"]},
}


@pytest.mark.parametrize("format_name", DOCUMENT_PARTS_BY_FORMAT)
def test_every_format_parses_to_the_same_record(format_name):
    first, second = parse_records(build_sample_document(format_name, 2))
    expected = {
        "title": SAMPLE_TITLE,
        "abstract": "We walk.",
        "published": "2020-05-09",
        "doi": SAMPLE_DOI,
    }
    expected |= EXPECTED_FIELDS_BY_FORMAT[format_name]
    assert first.model_dump(include=set(expected)) == expected
    assert [author.name for author in first.authors] == ["Ada van Dijk", "Bo Li"]
    assert first.authors[0].family == ("Dijk" if format_name == "dc" else "van Dijk")
    assert first == second


@pytest.mark.parametrize("format_name", DOCUMENT_PARTS_BY_FORMAT)
def test_encoding_compression_and_line_endings_do_not_affect_records(format_name):
    text = build_sample_document(format_name, 2)
    encodings = [text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())]
    for content in (*encodings, text.replace("\n", "\r\n"), f"\n{text}\n\n"):
        assert parse_records(content) == parse_records(text)


def test_author_ids_are_kept_except_placeholders():
    openalex_authors = parse_records(build_sample_document("openalex"))[0].authors
    medline_authors = parse_records(build_sample_document("medline"))[0].authors
    assert [author.id for author in openalex_authors] == ["openalex:A5", ""]
    assert [author.orcid for author in medline_authors] == [SAMPLE_ORCID, ""]


@pytest.mark.parametrize(
    ("text", "expected_line_number"),
    [
        (build_oai_document(DUBLIN_CORE_RECORD.replace("&amp;", "&")), 2),
        (build_oai_document(DUBLIN_CORE_RECORD.replace("dc>", "mods>")), 2),
        ("@book{a, title={Open\n@book{b, title={Shut}}", 1),
        ('{"id": \n{"id": "b"}', 1),
        (f"TY  - JOUR\nER  - \n{RIS_RECORD}", 1),
        ("title,date\nA,01/02/2020\nB,2020", 2),
        ("id,title\nSome note\nb,B", 2),
        ("title,year\nA, or B,2020\nB,2020", 2),
    ],
)
def test_malformed_record_does_not_affect_the_next_record(text, expected_line_number):
    (line_number, malformed), (_, valid) = parse_numbered_records(text)
    assert (line_number, type(malformed)) == (expected_line_number, RecordError)
    assert not isinstance(valid, RecordError)


@pytest.mark.parametrize("format_name", sorted(set(DOCUMENT_PARTS_BY_FORMAT) - {"medline", "csv"}))
def test_truncated_file_is_reported(format_name):
    entries = []
    truncated = build_sample_document(format_name, 2)[:-40].encode()
    try:
        for _, entry in read_records(io.BytesIO(truncated)):
            entries.append(entry)
    except UserError:
        entries.append(RecordError("", ""))
    assert [isinstance(entry, RecordError) for entry in entries[:2]] == [False, True]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"error": "Invalid query", "message": "no such filter"}', "OpenAlex: Invalid query"),
        ('{"status": "failed", "message": [{"message": "bad rows"}]}', "Crossref.*bad rows"),
        ("<eFetchResult><ERROR>Empty id list</ERROR></eFetchResult>", "PubMed: Empty id list"),
        ('<OAI-PMH><error code="badVerb"/></OAI-PMH>', "OAI-PMH repository: badVerb"),
        ("<html><title>503 Busy</title></html>", "web page titled '503 Busy'"),
        ("Dear reader,\nhello", "is not JSON, PubMed"),
    ],
)
def test_error_responses_and_unknown_formats_raise_user_error(text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        parse_records(text)


@pytest.mark.parametrize("text", ["", "[]", '{"results": []}', "<PubmedArticleSet/>", "id,title\n"])
def test_empty_document_yields_no_records(text):
    assert parse_records(text) == []


def test_duplicate_citation_keys_and_dois_get_distinct_ids():
    first, second = parse_records("@book{k, title={One}}\n@book{k, title={Other}}")
    assert first.id != second.id
    header = "Title,DOI,Funding Text 1,Document Type,EID\n"
    first, second = parse_records(
        f"{header}A,{SAMPLE_DOI},x,Review,2-s2.0-1\nB,{SAMPLE_DOI},x,y,Review,2-s2.0-2\n"
    )
    assert (first.id, second.id, second.doi, second.type) == (
        "2-s2.0-1",
        "2-s2.0-2",
        SAMPLE_DOI,
        "review",
    )


@pytest.mark.parametrize("text", ["x < 5 and y > 2", "$5 to $9", "50% of R&D", "a<b and c>d"])
def test_markup_conversion_preserves_plain_text(text):
    assert strip_markup(text) == convert_tex_to_text(text) == text
    assert convert_tex_to_text(rf"{text} \"o $\alpha$") == f"{text} ö α"


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [("van Dijk, Ada", 1), ("Ada Dijk, Bo Li", 2), ("Dijk, A., Li, B.", 2), ("Dijk AB, Li B.", 2)],
)
def test_commas_separate_authors_or_name_parts(text, expected_count):
    assert len(split_author_list(text)) == expected_count


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [("2019//", "2019"), ("2000 Jan-Feb", "2000-01"), ("2019-02-30", "2019-02"), ("n.d.", "")],
)
def test_partial_date_keeps_only_unambiguous_parts(text, expected_date):
    assert parse_partial_date(text) == expected_date


def test_batch_accepts_many_deletions_but_rejects_a_decompression_bomb():
    pmid_elements = "".join(f"<PMID>{pmid}</PMID>" for pmid in range(1, 12_001))
    assert (
        len(parse_record_batch(f"<DeleteCitation>{pmid_elements}</DeleteCitation>".encode(), "a"))
        == 12_000
    )
    with pytest.raises(UserError, match="when unzipped"):
        parse_record_batch(gzip.compress(b"\n" * 2**20) * 200, "a")


def test_convert_prints_records_and_reports_errors(tmp_path):
    path = tmp_path / "papers"
    path.write_text("id,title,year\na,A,2020\nb,B,soon\n")
    result = CliRunner().invoke(app, ["convert", str(path)])
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {"id": "a", "title": "A", "published": "2020"}
    assert result.stderr.startswith(f"{path}:3: published: 'soon' is not a date")


def test_upload_reports_line_numbers_of_the_original_file(tmp_path, capsys):
    class FakeGateway:
        def post(self, path, content, params, headers):
            assert params == {"backfill": True, "source": "lib"}
            results = [
                {"status": "refused", **vars(entry)}
                if isinstance(entry, RecordError)
                else {"status": "added"}
                for _, entry in parse_record_batch(content, "lib")
            ]
            return {"results": results}

    input_path = tmp_path / "papers"
    input_path.write_text(f"title,year\n\n{'x' * 10_001},2020\nB,soon\nC,2020\n")
    assert (
        str(upload_files(FakeGateway(), [input_path], {"backfill": True, "source": "lib"}))
        == "Records: 1 added, 2 refused."
    )
    locations = [line.split(": ")[0] for line in capsys.readouterr().err.splitlines()]
    assert locations == [f"{input_path}:3", f"{input_path}:4"]


MUTATIONS = st.tuples(
    st.integers(0, 2000),
    st.integers(0, 30),
    st.binary(max_size=3) | st.sampled_from([b"{", b"}", b'"', b"\\", b"$", b"\n", b"<", b"null"]),
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(DOCUMENT_PARTS_BY_FORMAT)), st.lists(MUTATIONS, min_size=1, max_size=4)
)
def test_mutated_file_is_parsed_or_raises_user_error(format_name, mutations):
    data = bytearray(build_sample_document(format_name, 2).encode())
    for offset, length, replacement in mutations:
        start = offset % (len(data) + 1)
        data[start : start + length] = replacement
    with suppress(UserError):
        parse_record_batch(bytes(data), "default")


def test_a_stray_byte_in_utf8_fails_only_its_record():
    content = "id,title\np1,Müller\n".encode() + b"p2,Ren\xe9\n"
    valid_record, invalid_record = parse_records(content)
    assert valid_record.title == "Müller"
    assert isinstance(invalid_record, RecordError)
