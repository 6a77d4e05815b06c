"""Validates harvester creation requests and fills in their defaults."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from paperwake.proto.v1.harvest_pb2 import PollingOptions, SourceConfig
from paperwake.shared.hashed_keys import DEFAULT_SOURCE, hash_to_key
from paperwake.shared.records.identifiers import parse_orcid

HARVESTER_NAME_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,63}$"
PrintableText = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")]

DEFAULT_SOURCE_URLS = {
    "openalex": "https://api.openalex.org",
    "bootstrap": "https://api.openalex.org",
    "crossref": "https://api.crossref.org",
    "pubmed": "https://eutils.ncbi.nlm.nih.gov/entrez/eutils",
    "arxiv": "https://export.arxiv.org/api/query",
}
# The kind-specific fields that each kind accepts.
_FIELDS_BY_KIND = {
    "oai": {"set", "format"},
    "openalex": {"query", "filter", "api_key", "overlap_days"},
    "bootstrap": {"query", "api_key", "overlap_days", "works", "topics"},
    "crossref": {"query", "filter", "email", "overlap_days"},
    "pubmed": {"query", "api_key", "email", "overlap_days"},
    "arxiv": {"query", "overlap_days"},
}
DEFAULT_BOOTSTRAP_WORKS = 2000
DEFAULT_BOOTSTRAP_TOPICS = 10
SECONDS_PER_HOUR = 3600
_MAX_SLUG_LENGTH = 32
_OAI_ARGUMENTS = {"verb", "metadataPrefix", "set", "from", "until", "resumptionToken", "identifier"}
_INSTITUTION_PATTERN = re.compile(
    r"(?:https?://)?(?:(?:ror\.org/|ror:)?(?P<ror>0[a-z0-9]{6}[0-9]{2})"
    r"|(?:openalex\.org/(?:institutions/)?|openalex:)?(?P<openalex>i[0-9]{1,18}))/?",
    re.IGNORECASE | re.ASCII,
)


class NewHarvester(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)

    kind: Literal["oai", "openalex", "bootstrap", "crossref", "pubmed", "arxiv"]
    name: str | None = Field(
        None, pattern=HARVESTER_NAME_PATTERN, description="By default, made from the plan."
    )
    source: str = Field(DEFAULT_SOURCE, pattern=HARVESTER_NAME_PATTERN)
    url: PrintableText = Field(
        "", description="An OAI-PMH repository, or a mirror of another service."
    )
    query: PrintableText = Field(
        "", description="A search; for a bootstrap, an ORCID or an institution."
    )
    filter: PrintableText = ""
    set: PrintableText = ""
    format: PrintableText = Field("", description="An OAI-PMH metadata prefix; by default oai_dc.")
    since: date | None = Field(None, description="By default 30 days ago; for OAI-PMH, no bound.")
    works: int | None = Field(None, ge=1, le=20_000)
    topics: int | None = Field(None, ge=1, le=100)
    every_hours: float = Field(24, ge=0.01, le=24 * 366)
    pause_seconds: float | None = Field(None, ge=0, le=60)
    overlap_days: int | None = Field(None, ge=1, le=3660)
    api_key: str = Field("", pattern=r"^([A-Za-z0-9._~-]{8,200})?$", repr=False)
    email: str = Field("", max_length=254, pattern=r"^([!-?A-~]+@[!-?A-~]+)?$")

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if url and (not is_valid or " " in url or "@" in parts.netloc):
            raise ValueError("must be an http:// or https:// address, without a password")
        return url

    @field_validator("since")
    @classmethod
    def _validate_since(cls, since: date | None) -> date | None:
        if since and not date(1000, 1, 1) <= since <= datetime.now(UTC).date():
            raise ValueError("must be between the year 1000 and today (UTC)")
        return since

    @model_validator(mode="after")
    def _validate_kind_fields(self) -> Self:
        for name in sorted(
            frozenset().union(*_FIELDS_BY_KIND.values()) - _FIELDS_BY_KIND[self.kind]
        ):
            if getattr(self, name):
                raise ValueError(f"{self.kind} takes no {name}")
        if self.kind == "oai":
            self._parse_repository_url()
        elif self.kind == "bootstrap":
            self.query = _parse_bootstrap_id(self.query)
            self.works = self.works or DEFAULT_BOOTSTRAP_WORKS
            self.topics = self.topics or DEFAULT_BOOTSTRAP_TOPICS
        elif not (self.query or self.filter):
            required_fields = (
                "a query or a filter" if "filter" in _FIELDS_BY_KIND[self.kind] else "a query"
            )
            raise ValueError(f"{self.kind} needs {required_fields}")
        return self

    def _parse_repository_url(self) -> None:
        """Move OAI-PMH arguments from `url` into fields, since URLs are often copied with them."""
        if not self.url:
            raise ValueError("oai needs the repository's url")
        parts = urlsplit(self.url)
        query_arguments = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.set = self.set or query_arguments.get("set", "")
        self.format = self.format or query_arguments.get("metadataPrefix") or "oai_dc"
        other_arguments = {
            name: value for name, value in query_arguments.items() if name not in _OAI_ARGUMENTS
        }
        self.url = parts._replace(query=urlencode(other_arguments), fragment="").geturl()

    def to_source_config(self) -> SourceConfig:
        return SourceConfig(
            kind=self.kind,
            source=self.source,
            url=self.url or DEFAULT_SOURCE_URLS[self.kind],
            query=self.query,
            filter=self.filter or self.set,
            format=self.format,
            since=self.since.toordinal() if self.since else 0,
            max_works=self.works or 0,
            max_topics=self.topics or 0,
        )

    def to_polling_options(self) -> PollingOptions:
        return PollingOptions(
            interval_seconds=self.every_hours * SECONDS_PER_HOUR,
            request_delay_seconds=self.pause_seconds,
            overlap_days=self.overlap_days,
            api_key=self.api_key,
            email=self.email,
        )

    def resolve_name(self) -> str:
        """Return `name`, or derive one from the source config, so that adding is idempotent."""
        config = self.to_source_config()
        subject = (
            (config.kind == "oai" and urlsplit(config.url).hostname)
            or config.query
            or config.filter
        )
        words = re.findall(r"[a-z0-9]+", f"{config.kind} {subject}".lower())
        slug = "-".join(words)[:_MAX_SLUG_LENGTH].rstrip("-")
        digest = hash_to_key(config.source, config.url, config.query, config.filter, config.format)
        return self.name or f"{slug}-{digest % 16**6:06x}"


def _parse_bootstrap_id(text: str) -> str:
    if match := _INSTITUTION_PATTERN.fullmatch(text):
        return match["ror"].lower() if match["ror"] else match["openalex"].upper()
    if orcid := parse_orcid(text):
        return orcid
    raise ValueError(
        "give an ORCID (0000-0002-1825-0097), a ROR id (https://ror.org/02mhbdp94) or an OpenAlex "
        "institution (I27837315)"
    )
