"""Detect ancillary records: errata, notices, referee reports and front matter.

A false positive hides a real paper, so a title must have the syntax of a notice. Starting with a
word such as "Correction" is not enough.
"""

import re
from functools import lru_cache

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.records.formats.field_normalization import normalize_work_type

_ANCILLARY_TYPES = frozenset({"erratum", "peer-review", "front-matter"})
_MAX_TITLE_LENGTH = 500  # only this many characters at each end of a title are matched

_QUOTE = "[\"'`\u201c\u201e\u2018\u00ab]"
_SEPARATOR = r"\s*(?:[:.\u2013\u2014]|-\s|$)"
_BEFORE_TITLE = rf"(?:{_SEPARATOR}|\s*{_QUOTE}|\s+(?:to|for|of|on)\s*(?::|{_QUOTE}))"
_ERRATUM = r"(?:errat(?:um|a)|corrigend(?:um|a))"
_FRONT_MATTER = (
    r"(?:front|back)\s?matter|(?:table of )?contents(?: list)?|masthead|editorial board"
    r"|(?:(?:inside|outside) )?(?:front |back )?cover(?: page| image| picture)?"
    r"|(?:half[- ])?title page|copyright(?: page| notice)?|issue information|frontispiece"
    r"|(?:(?:author|subject|keyword) )?index|index of authors|preface|foreword"
    r"|(?:list of )?(?:reviewers|referees|contributors)"
    r"|(?:program(?:me)?|organi[sz]ing|steering|conference) committees?"
    r"|(?:information for|instructions (?:for|to)) authors|call for papers"
)
_ISSUE_DETAILS = r"(?:\W|\d|\b(?:vol(?:ume)?|issue|no|number|to|for|[ivx]+)\b)*"
_TITLE_PREFIXES = (
    rf"(?:addend(?:um|a)(?:-| and ))?{_ERRATUM}"
    rf"(?:{_BEFORE_TITLE}|\s*[()\[\]]|\s+(?:to|for|and|zu)\b)",
    r"(?:author|publisher)(?:['\u2019]s)? (?:correction|erratum)\b",
    rf"correction{_BEFORE_TITLE}",
    rf"corrections(?:\s*$|\s+to\s*(?::|{_QUOTE}))",
    r"correction (?:to|for) [\w'-]+ et al\b",
    r"corrections? to (?:the|our) (?:paper|article)\b",
    rf"retraction{_BEFORE_TITLE}",
    r"retraction for [\w'-]+ et al\b",
    r"(?:retraction|correction|withdrawal) (?:notice|note|statement)\b",
    r"(?:notice|statement) of (?:retraction|correction|withdrawal|removal)",
    r"(?:editorial )?expression of concern\b",
    rf"(?:(?:peer|open peer) review report|referee(?:['\u2019]s)? report|decision letter"
    rf"|author response|editor['\u2019]s evaluation|elife assessment){_BEFORE_TITLE}",
    rf"(?:peer review #\d+ of|review for)\s*{_QUOTE}",
    r"(?:reviewer|referee) #\d",
    r"(?:front|back|inside) cover\s*:",
    r"thanks? (?:you )?to (?:\w+ ){0,3}(?:reviewers|referees)\b",
    r"acknowledge?ments? (?:to|of) (?:the )?(?:reviewers|referees)\b",
    rf"(?:{_FRONT_MATTER}){_ISSUE_DETAILS}$",
)
_TITLE_PREFIX = re.compile(rf"\W*(?:{'|'.join(_TITLE_PREFIXES)})", re.IGNORECASE)
_TITLE_SUFFIX = re.compile(
    rf"[:(\[\u2013\u2014]\s*{_ERRATUM}(?: and addendum)?\W*$"
    r"|\(vol \w+, (?:pg|art no) [\w.-]+, \d{4}\)$",  # Web of Science's form
    re.IGNORECASE,
)


def is_ancillary(record: Record) -> bool:
    return _is_ancillary_type(record.type) or is_ancillary_title(record.title)


def is_ancillary_title(title: str) -> bool:
    return bool(
        _TITLE_PREFIX.match(title[:_MAX_TITLE_LENGTH])
        or _TITLE_SUFFIX.search(title[-_MAX_TITLE_LENGTH:])
    )


@lru_cache(maxsize=256)
def _is_ancillary_type(type_name: str) -> bool:
    """Normalize `type_name` first: native-format records keep their source's type names."""
    return normalize_work_type([type_name], venue="") in _ANCILLARY_TYPES
