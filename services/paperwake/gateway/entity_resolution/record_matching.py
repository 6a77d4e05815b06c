"""Decides whether two records describe one work.

Uncertain pairs do not match, because a false merge hides a paper.
"""

import re
from functools import cached_property

from anyascii import anyascii

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.hashed_keys import PUBLIC_SOURCE, compute_work_key, hash_to_key
from paperwake.shared.recommender.text.tokenization import STOP_WORDS, tokenize_text
from paperwake.shared.records.ancillary import is_ancillary
from paperwake.shared.records.identifiers import parse_public_id
from paperwake.shared.records.name_normalization import get_full_name, normalize_name
from paperwake.shared.records.work_clusters import PREPRINT_ID_PATTERN, get_public_ids, is_preprint

# Words that distinguish a sequel, a comment or a correction from the paper that it refers to.
_MARKER_PATTERN = re.compile(
    r"\d+|[ivx]{1,4}|[b-h]|one|two|three|four|comments?|reply|response|errat(um|a)|corrigendum"
    r"|correction|addendum|retraction|supplement(ary|al)?|review|revisited|discussion|rejoinder"
)
# A title of only these words is generic: the same authors publish many different works under it.
_GENERIC_TITLE_WORDS = frozenset(
    """
    abstracts acknowledgements acknowledgments announcement annual author authors back book books
    chair chairs chief committee conclusion conference contents correspondence cover editor
    editorial editors foreword front general guest index introduction issue letter letters matter
    message news note notes obituary preface president proceedings program report reviewers reviews
    section special symposium table untitled vorwort welcome
    """.split()  # noqa: SIM905
)
MIN_ABSTRACT_WORDS = 8
MIN_DISTINCTIVE_TITLE_WORDS = 3
MAX_PREPRINT_LEAD_YEARS = 4  # between a preprint and its published version
# Jaccard similarities of word sets.
MIN_TITLE_SIMILARITY = 0.2
RELATED_TITLE_SIMILARITY = 0.4
DUPLICATE_TITLE_SIMILARITY = 0.7
RELATED_ABSTRACT_SIMILARITY = 0.45
DUPLICATE_ABSTRACT_SIMILARITY = 0.7


class MatchFeatures:
    """Normalized fields for duplicate detection. `alias_keys` has all id keys, its own first."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.key = compute_work_key(record.source, record.id)
        ids = get_public_ids(record)
        self.public_ids = set(ids)
        self.alias_keys = [
            self.key,
            *(compute_work_key(PUBLIC_SOURCE, public_id) for public_id in ids),
        ]

    @cached_property
    def title_words(self) -> list[str]:
        return list(filter(str.isalnum, tokenize_text(self.record.title)))

    @cached_property
    def normalized_title(self) -> str:
        return anyascii("".join(self.title_words))

    @cached_property
    def content_words(self) -> set[str]:
        return set(self.title_words) - STOP_WORDS

    @cached_property
    def marker_words(self) -> set[str]:
        return set(filter(_MARKER_PATTERN.fullmatch, self.title_words))

    @cached_property
    def abstract_words(self) -> set[str]:
        """The abstract's content words; empty for a placeholder such as "No abstract available"."""
        words = {word for word in tokenize_text(self.record.abstract) if len(word) > 2} - STOP_WORDS
        return words if len(words) >= MIN_ABSTRACT_WORDS else set()

    @cached_property
    def family_names(self) -> list[str]:
        return [
            normalize_name(get_full_name(author)).family
            for author in self.record.authors
            if author.name
        ]

    @cached_property
    def exclusive_ids(self) -> dict[str, set[str]]:
        """The arXiv ids, DOIs and PMIDs, by three-character prefix. A work has one of each."""
        ids_by_prefix: dict[str, set[str]] = {"arx": set(), "10.": set(), "pmi": set()}
        ids = (
            self.public_ids - {parse_public_id(self.record.id)}
            if self.record.type == "preprint"
            else self.public_ids
        )
        for public_id in self.public_ids:
            if public_id.startswith("arxiv:") or (
                public_id in ids and not PREPRINT_ID_PATTERN.match(public_id)
            ):
                ids_by_prefix.get(public_id[:3], set()).add(public_id)
        return ids_by_prefix

    @cached_property
    def tombstone_fingerprint(self) -> bytes:
        """A hash of title and authors that identifies a deleted record; empty if too generic."""
        is_distinctive = (
            len(self.content_words - _GENERIC_TITLE_WORDS - self.marker_words)
            >= MIN_DISTINCTIVE_TITLE_WORDS
            and self.family_names
        )
        return (
            b"%d" % hash_to_key(self.normalized_title, *sorted(self.family_names))
            if is_distinctive
            else b""
        )

    @cached_property
    def blocking_keys(self) -> list[int]:
        """Keys that other records of the same work are likely to share."""
        if not self.content_words or not self.family_names or self.record.deleted:
            return []
        first_family_name = self.family_names[0]
        longest_words = sorted(sorted(self.content_words), key=len, reverse=True)[:2]
        return [
            hash_to_key(
                "title", self.normalized_title, first_family_name * (len(self.content_words) < 4)
            ),
            hash_to_key("longest words", first_family_name, *longest_words),
        ]


def is_identifier_match(left: MatchFeatures, right: MatchFeatures) -> bool:
    """Return whether the records share an id that their metadata does not contradict.

    An id can be misassigned, as when a volume's DOI is on each of its abstracts.
    """
    if left.key == right.key:
        return True
    if not left.public_ids & right.public_ids:
        return False
    if (
        not left.title_words
        or not right.title_words
        or left.normalized_title == right.normalized_title
    ):
        return True
    if _are_conflicting(left.exclusive_ids["arx"], right.exclusive_ids["arx"]):
        return False
    title_similarity = _compute_jaccard(
        left.content_words - left.marker_words, right.content_words - right.marker_words
    )
    if title_similarity >= DUPLICATE_TITLE_SIMILARITY:
        return not _are_conflicting(left.marker_words, right.marker_words)
    is_translation = _is_latin(left.record.title) != _is_latin(right.record.title)
    return (
        title_similarity >= MIN_TITLE_SIMILARITY
        or is_translation
        or _have_similar_authors(left, right)
    )


def have_conflicting_ids(left: MatchFeatures, right: MatchFeatures) -> bool:
    """Return whether the records have different DOIs, arXiv ids or PMIDs."""
    return any(
        _are_conflicting(ids, right.exclusive_ids[prefix])
        for prefix, ids in left.exclusive_ids.items()
    )


def is_metadata_match(left: MatchFeatures, right: MatchFeatures) -> bool:
    """Return whether the records match by title, authors, year and abstract."""
    if not _have_similar_authors(left, right) or is_ancillary(left.record) != is_ancillary(
        right.record
    ):
        return False
    left_record = left.record
    right_record = right.record
    year_gap = (
        abs(int(left_record.published[:4]) - int(right_record.published[:4]))
        if left_record.published and right_record.published
        else 0
    )
    is_preprint_pair = is_preprint(left_record) != is_preprint(right_record)
    has_same_title = left.normalized_title == right.normalized_title
    have_abstracts = bool(left.abstract_words and right.abstract_words)
    if year_gap > (MAX_PREPRINT_LEAD_YEARS if is_preprint_pair else 1):
        return False
    if not has_same_title and left.marker_words != right.marker_words:
        return False
    has_similar_title = (
        _compute_jaccard(left.content_words, right.content_words) >= DUPLICATE_TITLE_SIMILARITY
    )
    if not left.content_words - _GENERIC_TITLE_WORDS - left.marker_words:
        return False
    if have_abstracts:
        abstract_similarity = _compute_jaccard(left.abstract_words, right.abstract_words)
        if has_same_title:
            return abstract_similarity >= RELATED_ABSTRACT_SIMILARITY * (
                0.5 if is_preprint_pair else 1
            )
        return abstract_similarity >= DUPLICATE_ABSTRACT_SIMILARITY and (
            has_similar_title or is_preprint_pair
        )
    is_recurring_column = (
        (left_record.source, left_record.venue) == (right_record.source, right_record.venue)
        and not is_preprint_pair
        and _have_different_dates(left_record, right_record)
    )
    is_distinctive = len(left.content_words) >= MIN_DISTINCTIVE_TITLE_WORDS or (
        len(left.family_names) > 1 and not year_gap
    )
    return has_same_title and is_distinctive and not is_recurring_column


def is_still_match(left: MatchFeatures, right: MatchFeatures) -> bool:
    """Return whether merged records still match, under looser rules that tolerate revisions."""
    if not have_conflicting_ids(left, right) and any(
        not features.title_words or features.record.retracted for features in (left, right)
    ):
        return True
    is_related = left.normalized_title == right.normalized_title or (
        not _are_conflicting(left.marker_words, right.marker_words)
        and (
            _compute_jaccard(left.content_words, right.content_words) >= RELATED_TITLE_SIMILARITY
            or _compute_jaccard(left.abstract_words, right.abstract_words)
            >= RELATED_ABSTRACT_SIMILARITY
        )
    )
    return is_identifier_match(left, right) or (
        is_related and _have_similar_authors(left, right) and not have_conflicting_ids(left, right)
    )


def _have_similar_authors(left: MatchFeatures, right: MatchFeatures) -> bool:
    """Return whether two thirds of the shorter list match; either may be truncated or extended."""
    left_names = set(left.family_names)
    right_names = set(right.family_names)
    return 3 * len(left_names & right_names) >= 2 * min(len(left_names), len(right_names)) > 0


def _have_different_dates(left: Record, right: Record) -> bool:
    length = min(len(left.published), len(right.published))
    return left.published[:length] != right.published[:length]


def _is_latin(text: str) -> bool:
    return 2 * sum(character > "\u036f" for character in text) < len(text)


def _are_conflicting(left: set[str], right: set[str]) -> bool:
    """Return whether neither set is empty or a subset of the other."""
    return bool(left and right) and not (left <= right or right <= left)


def _compute_jaccard(left: set[str], right: set[str]) -> float:
    return len(left & right) / max(len(left | right), 1)
