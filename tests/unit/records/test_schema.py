import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperwake.cli.corpus_loader import build_corpus
from paperwake.gateway.batch_parsing import parse_record_batch
from paperwake.shared.errors import UserError
from paperwake.shared.records.formats import validation
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.schema import Record


def convert_fields(**fields):
    return validation.convert_entry_to_record(json.dumps({"id": "x"} | fields).encode(), "default")


@pytest.mark.parametrize(
    ("raw_date", "expected_date"),
    [
        (2024, "2024"),
        ("2024-5", "2024-05"),
        ("2024/05/09", "2024-05-09"),
        ("2024-05-09T23:30:00-05:00", "2024-05-09"),
        ("20240509", "2024-05-09"),
        ("9 May 2024", "2024-05-09"),
        ("May 2024", "2024-05"),
        ("2024 May 9", "2024-05-09"),
        ("25/12/2024", "2024-12-25"),
        ("12/25/2024", "2024-12-25"),
        (None, ""),
    ],
)
def test_unambiguous_date_is_normalized(raw_date, expected_date):
    assert convert_fields(published=raw_date).published == expected_date


@pytest.mark.parametrize(
    ("fields", "expected_field", "expected_message"),
    [
        ({"published": "01/02/2024"}, "published", "day or the month first"),
        ({"published": "2024-02-30"}, "published", "not a date"),
        ({"published": "9 May"}, "published", "not a date"),
        ({"published": "1/2/24"}, "published", "not a date"),
        ({"published": f"2024 {'9' * 30}m"}, "published", "not a date"),
        ({"id": "  "}, "id", "empty"),
        ({"id": None}, "id", "required"),
        ({"title": ["a"]}, "title", "string"),
        ({"authors": [{"name": "A"}, {}]}, "authors[1]", "needs an id"),
        ({"authors": [{"orcid": "123"}]}, "authors[0].orcid", "not an ORCID"),
        ({"references": "10.1/a"}, "references", "valid"),
        ({"entities": {"gene": [["a"]]}}, "entities.gene[0]", "string"),
        ({"abstract": "x" * 200_001}, "abstract", "at most"),
    ],
)
def test_validation_error_names_the_invalid_field(fields, expected_field, expected_message):
    error = convert_fields(**fields)
    assert error.field == expected_field
    assert expected_message in error.message


def test_field_case_whitespace_and_nulls_are_normalized():
    expected = convert_fields(id="7", title="A title", authors=[{"name": "Ada"}])
    unnormalized_fields = {
        "ID": 7,
        "Title": " A\n title ",
        "Authors": ["Ada"],
        "venue": None,
        "unknown": 1,
    }
    assert validation.convert_entry_to_record(unnormalized_fields, "default") == expected


def test_batch_entries_keep_their_line_numbers():
    batch = parse_record_batch(
        b'{"id": "a"}\n\n{"id": \n[1]\n{"id": "\xff"}\n{"id": "b"}', "default"
    )
    assert {line_number: isinstance(entry, RecordError) for line_number, entry in batch} == {
        1: False,
        3: True,
        4: True,
        5: True,
        6: False,
    }


def test_too_many_records_or_too_much_nesting_is_rejected():
    with pytest.raises(UserError, match="at most 10,000"):
        parse_record_batch(b'{"id": "a"}\n' * 10_001, "default")
    with pytest.raises(UserError, match="not JSON"):
        parse_record_batch(b"[" * 100_000, "default")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=12),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "name", "gene"]), children)
    ),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(list(Record.model_fields)), JSON_VALUES, max_size=2))
def test_any_json_is_rejected_or_builds_a_corpus(fields):
    record = convert_fields(**fields)
    if isinstance(record, RecordError):
        assert record.field.startswith(tuple(fields))
    else:
        assert len(build_corpus([record]).works) == (not record.deleted and not record.retracted)
