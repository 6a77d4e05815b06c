"""The native record schema: validation and normalization of each field."""

import calendar
import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Any

from dateutil import parser as date_parser
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from paperwake.proto.v1 import catalogue_pb2
from paperwake.shared.hashed_keys import QUALIFIED_ID_PATTERN, normalize_entity_type
from paperwake.shared.records.identifiers import parse_orcid, parse_public_id

_ISO_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[T ]\d.*)?)?)?")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")
_DISTINCT_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001


def normalize_iso_date(text: str) -> str:
    """Return `text` as YYYY, YYYY-MM or YYYY-MM-DD. Raise ValueError if invalid or ambiguous."""
    if not text:
        return ""
    try:
        match = _ISO_DATE.fullmatch(text)
        if match:
            candidates = {tuple(int(part) for part in match.groups() if part)}
        else:
            candidates = _parse_date_candidates(text)
        for parts in candidates:
            date(*(*parts, 1, 1)[:3])  # raises ValueError if the date does not exist
    except ValueError, ArithmeticError:
        raise ValueError(f"{text!r} is not a date; write YYYY, YYYY-MM or YYYY-MM-DD") from None
    if len(candidates) > 1:
        raise ValueError(f"{text!r} could have the day or the month first; write YYYY-MM-DD")
    year, *month_and_day = candidates.pop()
    return "-".join([f"{year:04}", *(f"{part:02}" for part in month_and_day)])


def _parse_date_candidates(text: str) -> set[tuple[int, ...]]:
    def parse_stated_parts(day_first: bool) -> tuple[int, ...]:
        # dateutil fills missing parts from `default`, so a part that differs is not in `text`.
        first_parse, second_parse = (
            date_parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
            for default in _DISTINCT_DEFAULT_DATES
        )
        if f"{first_parse.year:04}" not in text or first_parse.year != second_parse.year:
            raise ValueError(text)
        if first_parse.month != second_parse.month:
            return (first_parse.year,)
        if first_parse.day != second_parse.day:
            return first_parse.year, first_parse.month
        return first_parse.year, first_parse.month, first_parse.day

    is_year_first = text[:4].isdigit()
    return {parse_stated_parts(day_first=False), parse_stated_parts(day_first=not is_year_first)}


def get_last_day_ordinal(published: str) -> int:
    """Return the date ordinal of the last day in the ISO year, month or day `published`."""
    year, month, day = (*map(int, published.split("-")), 0, 0)[:3]
    month = month or 12
    return date(year, month, day or calendar.monthrange(year, month)[1]).toordinal()


def _normalize_whitespace(text: str) -> str:
    if text.isprintable() and "  " not in text:
        return text.strip()
    return " ".join(_CONTROL_CHARACTERS.sub("", text).split())


def _validate_orcid(text: str) -> str:
    if text and not parse_orcid(text):
        raise ValueError(f"{text!r} is not an ORCID such as 0000-0002-1825-0097")
    return parse_orcid(text)


def _validate_public_id(text: str) -> str:
    if not (identifier := parse_public_id(text)):
        raise ValueError(
            f"{text!r} is not a DOI, nor like arxiv:2202.12139, pmid:123 or openalex:W123"
        )
    return identifier


def _validate_local_id(text: str) -> str:
    if QUALIFIED_ID_PATTERN.fullmatch(text):
        raise ValueError(f"{text!r} is written as another source's id")
    return text


def _validate_entity_type(text: str) -> str:
    if not (entity_type := normalize_entity_type(text)):
        raise ValueError("an entity kind needs a letter or digit")
    return entity_type


def _coerce_int_to_str(value: object) -> object:
    return str(value) if type(value) is int else value


SingleLineText = Annotated[str, AfterValidator(_normalize_whitespace)]
# The limits are far above real use: the largest collaborations have about 15,000 authors.
ShortText = Annotated[
    str,
    Field(max_length=2_000),
    BeforeValidator(_coerce_int_to_str),
    AfterValidator(_normalize_whitespace),
]
EntityType = Annotated[ShortText, AfterValidator(_validate_entity_type)]
ShortTextList = Annotated[list[ShortText], Field(max_length=50_000)]


class _LenientModel(BaseModel):
    """Base model whose field names are case-insensitive, and for which `null` means absent."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _normalize_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name.strip().lower(): value for name, value in fields.items() if value is not None}


class Author(_LenientModel):
    id: Annotated[ShortText, AfterValidator(_validate_local_id)] = ""
    name: ShortText = ""
    family: ShortText = ""
    orcid: Annotated[ShortText, AfterValidator(_validate_orcid)] = ""

    @model_validator(mode="after")
    def _require_id_or_name(self) -> Author:
        if not self.name:
            self.name = self.family
        if not (self.id or self.name or self.orcid):
            raise ValueError("an author needs an id, an ORCID or a name")
        return self


def _coerce_name_to_author(author: object) -> object:
    return {"name": author} if isinstance(author, str) else author


def _require_non_empty(text: str) -> str:
    if not text:
        raise ValueError("must not be empty")
    return text


class Record(_LenientModel):
    id: Annotated[ShortText, AfterValidator(_require_non_empty), AfterValidator(_validate_local_id)]
    deleted: bool = False
    retracted: bool = False
    title: SingleLineText = Field("", max_length=10_000)
    abstract: SingleLineText = Field("", max_length=200_000)
    published: Annotated[ShortText, AfterValidator(normalize_iso_date)] = ""
    authors: list[Annotated[Author, BeforeValidator(_coerce_name_to_author)]] = Field(
        [], max_length=50_000
    )
    venue: ShortText = ""
    # Use factories: pydantic would deep-copy a plain default for each record.
    references: ShortTextList = Field(default_factory=list)
    keywords: ShortTextList = Field(default_factory=list)
    concepts: ShortTextList = Field(default_factory=list)
    entities: dict[EntityType, ShortTextList] = Field(default_factory=dict, max_length=64)
    doi: ShortText = ""
    identifiers: list[Annotated[ShortText, AfterValidator(_validate_public_id)]] = Field(
        default_factory=list, max_length=64
    )
    url: ShortText = ""
    type: ShortText = ""
    language: ShortText = ""

    def to_message(self, source: str) -> catalogue_pb2.Record:
        if self.deleted:
            return catalogue_pb2.Record(source=source, id=self.id, deleted=True)
        entities = [
            catalogue_pb2.Entities(kind=entity_type, names=names)
            for entity_type, names in sorted(self.entities.items())
        ]
        authors = list(map(vars, self.authors))
        fields: dict[str, Any] = vars(self) | {"entities": entities, "authors": authors}
        return catalogue_pb2.Record(source=source, **fields)


def describe_validation_error(location: Sequence[int | str], message: str) -> tuple[str, str]:
    """Convert a pydantic error to a field path such as "authors[2].name" and a message."""
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    message = message.removeprefix("Value error, ").replace(" at line 1 column", " at column")
    message = re.sub(r"a valid dictionary or (instance of|object to) .*", "an object", message)
    return field.removeprefix("."), message[0].lower() + message[1:]
