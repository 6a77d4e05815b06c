"""File downloads: a list of papers as BibTeX or RIS, and all stored data about a user."""

from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from google.protobuf.json_format import MessageToDict

from paperwake.portal.dependencies import PortalContext
from paperwake.portal.feedback import get_interaction_label
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.records.exports import format_bibtex, format_ris
from paperwake.shared.records.work_clusters import get_paper_id_for_source
from paperwake.shared.repositories.interactions import InteractionStore

ExportFormat = Literal["html", "bibtex", "ris"]
ExportFormatParameter = Annotated[ExportFormat, Query(alias="format")]
_FORMATS = {
    "bibtex": (format_bibtex, "application/x-bibtex", "bib"),
    "ris": (format_ris, "application/x-research-info-systems", "ris"),
}
# The fields of `Subscriber` that the export omits.
_INTERNAL_FIELDS = {
    "key",
    "revision",
    "people",
    "claimed",
    "disclaimed",
    "salt",
    "feed_salt",
    "address_key",
    "opted_out",
    "resolved_spellings",
}


def build_download_response(
    papers: Sequence[Recommendation], file_stem: str, export_format: ExportFormat
) -> Response:
    format_records, media_type, suffix = _FORMATS[export_format]
    text = format_records(paper.record for paper in papers)
    return Response(
        text,
        headers=build_attachment_headers(f"{file_stem}.{suffix}"),
        media_type=f"{media_type}; charset=utf-8",
    )


def build_attachment_headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


async def export_user_data(portal: PortalContext, subscriber: Subscriber) -> dict[str, Any]:
    """Return the part of `my-data.json` that describes `subscriber`."""
    key = subscriber.key

    async def describe_papers(works: Iterable[int]) -> dict[int, dict[str, str]]:
        """A paper that is no longer in the catalogue is described by its key alone."""
        works = list(works)
        descriptions = {
            paper.work: {
                "id": get_paper_id_for_source(paper.record, subscriber.source),
                "title": paper.record.title,
                "url": paper.url,
            }
            for paper in await portal.load_papers(works, subscriber.source)
        }
        return {work: descriptions.get(work, {"key": str(work)}) for work in works}

    async def list_papers(works: Iterable[int]) -> list[dict[str, str]]:
        return list((await describe_papers(works)).values())

    interactions = (await InteractionStore(portal.redis).get_or_default(key)).interactions
    feedback_papers = await describe_papers(interaction.work for interaction in interactions)
    study_responses = await portal.studies.responses.get_many([key])
    study_papers = await describe_papers(study_responses[key].ratings if study_responses else ())
    account = MessageToDict(
        subscriber, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return {
        "account": {name: value for name, value in account.items() if name not in _INTERNAL_FIELDS},
        "own_papers": await list_papers(
            (await portal.profiler_client.get_profile_summary(key)).own
        ),
        "not_own_papers": await list_papers(subscriber.disclaimed),
        "feedback": [
            {
                **feedback_papers[interaction.work],
                "verdict": get_interaction_label(interaction),
                "date": str(date.fromordinal(interaction.date_ordinal or 1)),
            }
            for interaction in interactions
        ],
        "mail": [
            {
                "sent": str(datetime.fromtimestamp(email.created_at, UTC)),
                "papers": await list_papers(email.works),
            }
            for email in (await portal.outbox.get_delivery_log(key)).sent_emails
        ],
        "waiting_alerts": await list_papers(
            (await portal.outbox.get_states([key]))[key].pending_works
        ),
        "study": [
            paper | {"rating": study_responses[key].ratings[work]}
            for work, paper in study_papers.items()
        ],
    }
