"""Find the seed papers of a new profile: by author name, by topic, or from an uploaded file."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from paperwake.portal.dependencies import PortalContext
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.profiler_pb2 import SearchRequest
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import PORTAL_SOURCE, PUBLIC_SOURCE, compute_work_key
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.records.formats.format_detection import read_records
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.formats.validation import validate_entry
from paperwake.shared.records.identifiers import parse_orcid
from paperwake.shared.records.work_clusters import get_public_ids

MAX_DISPLAYED_HOMONYMS = 12
MAX_AUTHORED_CANDIDATES = 1000
MAX_UPLOAD_RECORDS = 5000
MAX_UPLOAD_SEARCHES = 200
MAX_DECOMPRESSED_UPLOAD_BYTES = 64 * 2**20
SEED_PAPERS_PER_TOPIC = 6
MAX_QUERY_ABSTRACT_LENGTH = 2000  # characters
# The minimum TF-IDF cosine at which a paper substitutes for an uploaded one that is not stored.
MIN_UPLOAD_MATCH_SIMILARITY = 0.3


@dataclass(frozen=True)
class SeedPaperGroup:
    heading: str
    picks: list[Recommendation]
    ticked: bool = True


async def find_papers_by_author_names(
    portal: PortalContext, names: Sequence[str]
) -> list[SeedPaperGroup]:
    """Return one group for each distinct author who matches `names`, likely matches first."""
    strict_matches = await portal.author_lookup.find_authors(PORTAL_SOURCE, names)
    loose_matches = await portal.author_lookup.find_authors(
        PORTAL_SOURCE, names, allow_partial_match=True
    )
    orcid_matches = [
        match for match in strict_matches if parse_orcid(match.query) and match.authors
    ]
    likely_keys = {
        author.key for match in orcid_matches or strict_matches for author in match.authors
    }
    authors_by_key = {author.key: author for match in loose_matches for author in match.authors}
    authors = sorted(authors_by_key.values(), key=lambda author: author.key not in likely_keys)
    remaining_count = MAX_AUTHORED_CANDIDATES
    groups = []
    for author in authors[:MAX_DISPLAYED_HOMONYMS]:
        papers = await portal.load_papers(author.person.works[::-1][:remaining_count])
        papers.sort(key=lambda paper: paper.record.published, reverse=True)
        remaining_count -= len(papers)
        heading = f"By {author.name or author.ids[0]}"
        groups.append(SeedPaperGroup(heading, papers, author.key in likely_keys))
    return [group for group in groups if group.picks]


async def find_papers_by_topics(
    portal: PortalContext, topics: Sequence[str]
) -> list[SeedPaperGroup]:
    return [
        SeedPaperGroup(
            f"On “{topic}”",
            await portal.profiler_client(
                SearchRequest(query=topic, limit=SEED_PAPERS_PER_TOPIC), PORTAL_SOURCE
            ),
        )
        for topic in topics
    ]


async def match_uploaded_papers(portal: PortalContext, content: bytes) -> tuple[list[int], str]:
    """Return the keys of the works that match the file `content`, and a summary for the user."""
    records, invalid_count = await asyncio.to_thread(_parse_upload, content)
    keys_per_record = [
        [compute_work_key(PUBLIC_SOURCE, public_id) for public_id in get_public_ids(record)]
        for record in records
    ]
    canonical_keys = await portal.works.resolve_keys(chain.from_iterable(keys_per_record))
    active_clusters = await portal.works.get_active(canonical_keys.values())
    matched_works = []
    unmatched_records = []
    for record, record_keys in zip(records, keys_per_record, strict=True):
        works = (canonical_keys[key] for key in record_keys)
        if matched_work := next((work for work in works if work in active_clusters), None):
            matched_works.append(matched_work)
        else:
            unmatched_records.append(record)
    similar_works = []
    for record in unmatched_records[:MAX_UPLOAD_SEARCHES]:
        query = f"{record.title} . {record.title} . {record.abstract[:MAX_QUERY_ABSTRACT_LENGTH]}"
        response = await portal.profiler_client.search_works(SearchRequest(query=query, limit=1))
        similar_works += [
            work
            for work, score in zip(response.works, response.scores, strict=True)
            if score >= MIN_UPLOAD_MATCH_SIMILARITY
        ]
    summary = (
        f"Of the file's {len(records):,} papers, {len(matched_works):,} were found by "
        f"their identifier, and {len(similar_works):,} more, or close matches, by their words."
    )
    if invalid_count:
        summary += f" {invalid_count:,} other entries could not be read."
    return list(dict.fromkeys([*matched_works, *similar_works])), summary


def _parse_upload(content: bytes) -> tuple[list[Record], int]:
    """Return the valid records in `content`, and the number of invalid entries."""
    try:
        entries = list(
            islice(
                read_records(io.BytesIO(content), MAX_DECOMPRESSED_UPLOAD_BYTES),
                MAX_UPLOAD_RECORDS + 1,
            )
        )
    except UserError as error:
        raise UserError(f"The file {error}") from None
    if len(entries) > MAX_UPLOAD_RECORDS:
        raise UserError(f"A file may hold at most {MAX_UPLOAD_RECORDS:,} papers.")
    results = [validate_entry(entry) for _, entry in entries]
    records = [
        result.to_message(PORTAL_SOURCE)
        for result in results
        if not isinstance(result, RecordError)
    ]
    return records, len(results) - len(records)
