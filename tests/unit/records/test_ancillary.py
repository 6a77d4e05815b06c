import json

import pytest

from paperwake.gateway.batch_parsing import parse_record_batch
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.records.ancillary import is_ancillary


@pytest.mark.parametrize(
    "title",
    [
        "Erratum",
        "Erratum: Otters of the outer islands",
        "ERRATA for “Otters of the outer islands”",
        "Erratum to Otters of the outer islands",
        "[Corrigendum] Otters of the outer islands",
        "Otters of the outer islands: Erratum",
        "Otters of the outer islands (vol 12, pg 345, 2019)",
        "Correction: Otters of the outer islands",
        "Correction to: Otters of the outer islands",
        "Corrections to “Otters of the outer islands”",
        "Correction for Moss et al., Otters of the outer islands",
        "Author Correction: Otters of the outer islands",
        "Retraction Note: Otters of the outer islands",
        "Retraction notice to “Otters of the outer islands”",
        "Notice of Retraction: Otters of the outer islands",
        "Editorial Expression of Concern: Otters of the outer islands",
        "Peer Review #2 of “Otters of the outer islands”",
        "Referee report. For: Otters of the outer islands",
        "Decision letter: Otters of the outer islands",
        'Review for "Otters of the outer islands"',
        "Front Matter",
        "Table of Contents, Volume 12, Issue 3",
        "Editorial Board",
        "Author index",
    ],
)
def test_notices_reports_and_front_matter_are_detected_by_title(title):
    assert is_ancillary(Record(title=title, type="article"))


@pytest.mark.parametrize(
    "title",
    [
        "Correction of motion artefacts in MRI",
        "Correction for attenuation in PET",
        "Corrections to the Newton potential",
        "Correction to scaling in percolation",
        "Correction-based decoding",
        "Correction (and detection) of burst errors",
        "Retraction of the tongue in speech",
        "Retractions in the life sciences",
        "Errata in medical journals: a survey",
        "Error correction: a tutorial",
        "Peer review: a flawed process",
        "Review of “Otters of the outer islands”",
        "Referee reports and editorial decisions",
        "Index theorems and loop space geometry",
        "Cover crops and soil carbon",
        "Editorial board diversity in ecology",
        "Contents of heavy metals in kelp",
    ],
)
def test_papers_with_similar_titles_are_not_ancillary(title):
    assert not is_ancillary(Record(title=title))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"id": "x", "type": "erratum"}, True),
        ({"id": "x", "type": "Published Erratum"}, True),
        ({"id": "x", "type": "paratext"}, True),
        ({"id": "x", "type": "review"}, False),
        ({"DOI": "10.1000/x", "type": "peer-review"}, True),
        ({"DOI": "10.1000/x", "update-to": [{"DOI": "10.1000/y", "type": "correction"}]}, True),
        ({"DOI": "10.1000/x", "update-to": [{"DOI": "10.1000/X", "type": "correction"}]}, False),
    ],
)
def test_ancillary_records_are_detected_by_type(fields, expected):
    ((_, record),) = parse_record_batch(
        json.dumps(fields | {"title": "Otters"}).encode(), "default"
    )
    assert is_ancillary(record) == expected
