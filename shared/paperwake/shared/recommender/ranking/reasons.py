"""Formats a recommendation's reason: one or two sentences that name a paper, author or topic."""

from collections.abc import Iterator, Mapping

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.signals_pb2 import ExplanationEvidence
from paperwake.shared.recommender.ranking.recommendation import CITES_USER_PREFIX, truncate_text

MAX_REASON_SENTENCES = 2
MAX_REASON_TITLE_LENGTH = 90
FREQUENT_CITATION_COUNT = 3


def get_evidence_work_keys(evidence: ExplanationEvidence) -> list[int]:
    return [
        key
        for key in (evidence.cited_own_work, evidence.similar_work, *evidence.shared_references)
        if key
    ]


def format_reason(
    evidence: ExplanationEvidence, paper: Record, records: Mapping[int, Record]
) -> str:
    """Return the reason, or "" if `evidence` does not connect `paper` to the user."""
    # By subject key, so that no paper or author is named twice.
    sentences: dict[int, str] = {}
    for subject_key, sentence in _generate_sentences(evidence, paper, records):
        sentences.setdefault(subject_key, sentence)
    return " ".join(list(sentences.values())[:MAX_REASON_SENTENCES])


def format_fallback_reason(evidence: ExplanationEvidence, paper: Record) -> str:
    """Return a generic reason for a low-ranked paper that has only weak evidence."""
    if evidence.topic:
        return f"A looser match, in the topic “{evidence.topic}”."
    if paper.authors:
        return f"A looser match, by {paper.authors[0].name or paper.authors[0].id}."
    return "A looser match."


def _generate_sentences(
    evidence: ExplanationEvidence, paper: Record, records: Mapping[int, Record]
) -> Iterator[tuple[int, str]]:
    """Yield (subject key, sentence) pairs, strongest evidence first."""

    def format_title(key: int) -> str:
        return f"“{truncate_text(records[key].title or records[key].id, MAX_REASON_TITLE_LENGTH)}”"

    author_names = {
        author.person: author.name or author.id or author.orcid for author in paper.authors
    }
    cited_author = evidence.cited_author
    shared_references = [key for key in evidence.shared_references if key in records]
    if evidence.cited_own_work in records:
        yield (
            evidence.cited_own_work,
            f"{CITES_USER_PREFIX}{format_title(evidence.cited_own_work)}.",
        )
    if evidence.follow_reason:
        yield -1, evidence.follow_reason
    if evidence.coauthor in author_names:
        yield evidence.coauthor, f"By your co-author {author_names[evidence.coauthor]}."
    elif cited_author in author_names and evidence.cited_author_count >= FREQUENT_CITATION_COUNT:
        yield cited_author, f"By {author_names[cited_author]}, whom you cite often."
    if (
        evidence.similar_work in records
        and evidence.similar_work_relation == ExplanationEvidence.TIE_OWN
    ):
        yield (
            evidence.similar_work,
            f"Close in subject to your {format_title(evidence.similar_work)}.",
        )
    if shared_references and evidence.shared_reference_count > 1:
        reference_count = evidence.shared_reference_count
        yield (
            shared_references[0],
            f"Shares {reference_count} references with your papers, "
            f"such as {format_title(shared_references[0])}.",
        )
    if evidence.similar_work in records:
        verb = (
            "saved" if evidence.similar_work_relation == ExplanationEvidence.TIE_SAVED else "cite"
        )
        yield (
            evidence.similar_work,
            f"Close in subject to {format_title(evidence.similar_work)}, which you {verb}.",
        )
    if evidence.topic_is_shared:
        yield 0, f"In your topic “{evidence.topic}”."
    if shared_references:
        yield shared_references[0], f"Cites {format_title(shared_references[0])}, as you do."
    if cited_author in author_names:
        yield cited_author, f"By {author_names[cited_author]}, whom you have cited."
