"""Filters and response models for lists of papers."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from paperwake.gateway.dependencies import SourceParameter
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.recommender.ranking.methods import RANKING_METHODS
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.records.facets import hash_facet
from paperwake.shared.records.schema import ShortText, get_last_day_ordinal, normalize_iso_date
from paperwake.shared.records.work_clusters import get_paper_id_for_source


def _validate_method(name: str) -> str:
    if name.lower() not in RANKING_METHODS:
        raise ValueError(f"{name!r} is not one of {', '.join(RANKING_METHODS)}")
    return name.lower()


MethodName = Annotated[ShortText, AfterValidator(_validate_method)]
IsoDateText = Annotated[ShortText, AfterValidator(normalize_iso_date)]


class PaperFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top: int = Field(10, ge=1, le=1000)
    since: IsoDateText = Field("", description="A date, month or year, from its start.")
    until: IsoDateText = Field("", description="A date, month or year, to its end.")
    sources: list[ShortText] = Field(
        [], max_length=100, description="Only papers that one has sent."
    )
    types: list[ShortText] = Field([], max_length=100, description="Such as article or preprint.")

    def to_filter(self) -> WorkFilter:
        names_by_kind = {"source": self.sources, "type": self.types}
        return WorkFilter(
            since=date.fromisoformat(f"{self.since}-01-01"[:10]).toordinal()
            if self.since
            else None,
            until=get_last_day_ordinal(self.until) if self.until else None,
            facet_clauses=[
                WorkFilter.FacetClause(facets=[hash_facet(kind, name) for name in names])
                for kind, names in names_by_kind.items()
                if names
            ],
        )


class ListParameters(PaperFilter):
    """A query string. `source` is declared only to pass validation: see `AuthorizedSource`."""

    source: SourceParameter = Field(None, exclude=True)


class Listed(BaseModel):
    id: str = Field(description="The caller's own id, or else a public one, or else @source/id.")
    score: float = 0
    title: str = ""
    authors: list[str] = []
    venue: str = ""
    published: str = ""
    type: str = ""
    doi: str = ""
    url: str = ""
    reason: str = ""


def serialize_id_and_score(recommendation: Recommendation, source: str) -> dict[str, Any]:
    return {
        "id": get_paper_id_for_source(recommendation.record, source),
        "score": float(f"{recommendation.score:.5g}"),
    }


def serialize_recommendation(recommendation: Recommendation, source: str) -> dict[str, Any]:
    record = recommendation.record
    return serialize_id_and_score(recommendation, source) | {
        "title": record.title,
        "authors": [author.name or author.id or author.orcid for author in record.authors],
        "venue": record.venue,
        "published": record.published,
        "type": record.type,
        "doi": record.doi,
        "url": recommendation.url,
        "reason": recommendation.reason,
    }
