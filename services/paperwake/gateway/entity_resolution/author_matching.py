"""Scores known people as candidates for an author who has no known identifier."""

import zlib
from functools import cached_property
from typing import NamedTuple

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.registry_pb2 import Person
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.recommender.text.tokenization import hash_word, tokenize_text
from paperwake.shared.records.name_normalization import (
    NormalizedName,
    get_full_name,
    matches_name_variants,
    normalize_name,
)

LARGE_AUTHOR_LIST_SIZE = 256

# A small catalogue cannot show that a name is common, so the most common are listed.
_COMMON_FAMILY_NAMES = frozenset(
    normalize_name(f"{name}, A").family
    for name in """
    Wang Li Zhang Liu Chen Yang Huang Zhao Wu Zhou Xu Sun Ma Zhu Hu Guo He Lin Gao Luo Zheng Liang
    Xie Tang Song Han Feng Deng Cao Peng Zeng Xiao Tian Dong Pan Yuan Cai Jiang Yu Du Ye Cheng Wei
    Su Lu Ding Ren Shen Yao Jin Fu Shi Yan Fan Chang Wong Chan Ng Lee Kim Park Choi Jung Kang Cho
    Yoon Lim Shin Oh Hong Nguyen Tran Le Pham Sato Suzuki Takahashi Tanaka Watanabe Ito Yamamoto
    Nakamura Kobayashi Kumar Singh Sharma Gupta Patel Das Khan Ali Ahmed Ahmad Hussain Mohamed
    Smith Johnson Williams Brown Jones Miller Davis Wilson Anderson Taylor Thomas Moore Martin
    Thompson White Clark Garcia Rodriguez Martinez Hernandez Lopez Gonzalez Perez Sanchez Fernandez
    Silva Santos Oliveira Souza Müller Schmidt Schneider Fischer Weber Meyer Ivanov Rossi Nielsen
    Jensen Hansen Andersson Johansson Yilmaz Cohen
    """.split()  # noqa: SIM905
)
_LONG_COMMON_GIVEN_NAMES = frozenset(
    """
    andrew christopher daniel david james joseph maria matthew michael michel mohamed mohammad
    muhammad peter richard robert sarah thomas william
    """.split()  # noqa: SIM905
)
_MAX_SHORT_GIVEN_NAME_LENGTH = 5
_TITLE_WORDS_PER_CHANCE_MATCH = 64
# The unit of a score is one shared title word. A rarer name has a lower threshold.
COAUTHOR_MATCH_SCORE = 8
COMMON_COAUTHOR_MATCH_SCORE = 3
SELF_CITATION_MATCH_SCORE = 8
MAX_WORD_MATCH_SCORE = 6
FULL_NAME_THRESHOLDS = (0, 1, 4)
INITIAL_ONLY_THRESHOLDS = (2, 6, 8, 12)
AMBIGUOUS_GIVEN_NAME_COUNT = 5  # given names for one family name and initial
AUTO_MERGE_MARGIN = 8  # two people who both exceed their threshold by this much are merged


class HomonymCounts(NamedTuple):
    """The counts of people and given names that share one family name and initial."""

    person_count: int
    given_name_count: int


class AuthorMatchContext:
    """A record's evidence for disambiguating its authors: co-authors, words and references."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.has_large_author_list = len(record.authors) > LARGE_AUTHOR_LIST_SIZE
        text = " ".join([record.title, *record.keywords, *record.concepts])
        self.title_word_hashes = dict.fromkeys(filter(None, map(hash_word, tokenize_text(text))))
        # In a large collaboration, a subset of the co-authors is as informative as all of them.
        author_names = [
            normalize_name(get_full_name(author))
            for author in record.authors[:LARGE_AUTHOR_LIST_SIZE]
            if author.name
        ]
        self.coauthor_hashes = {
            hash_author_name(name): name.family in _COMMON_FAMILY_NAMES for name in author_names
        }

    @cached_property
    def _cited_work_keys(self) -> set[int]:
        return {
            compute_work_key(self._record.source, reference)
            for reference in self._record.references
        }

    def compute_match_score(self, normalized_name: NormalizedName, person: Person) -> int:
        shared_coauthors = set(
            filter(self.coauthor_hashes.__contains__, person.coauthor_hashes)
        ) - {hash_author_name(normalized_name)}
        # A long word list overlaps any title by chance, so the expected overlap is subtracted.
        shared_word_count = (
            len(self.title_word_hashes.keys() & person.title_word_hashes[:])
            - len(person.title_word_hashes) // _TITLE_WORDS_PER_CHANCE_MATCH
        )
        return (
            sum(
                COMMON_COAUTHOR_MATCH_SCORE
                if self.coauthor_hashes[coauthor_hash]
                else COAUTHOR_MATCH_SCORE
                for coauthor_hash in shared_coauthors
            )
            + SELF_CITATION_MATCH_SCORE * (not self._cited_work_keys.isdisjoint(person.works))
            + min(max(shared_word_count, 0), MAX_WORD_MATCH_SCORE)
        )


def hash_author_name(normalized_name: NormalizedName) -> int:
    return zlib.crc32(normalized_name.blocking_key.encode())


def get_match_threshold(
    normalized_name: NormalizedName, person: Person, homonym_counts: HomonymCounts
) -> int | None:
    """Return the minimum match score for `person`, or None if the names are incompatible."""
    if not matches_name_variants(person.names, normalized_name):
        return None
    person_names = [
        name
        for name in map(normalize_name, person.names)
        if name.blocking_key == normalized_name.blocking_key
    ]
    # A name in Chinese characters, or of a single word, also counts as common.
    is_common = normalized_name.family in _COMMON_FAMILY_NAMES or not normalized_name.given
    if len(normalized_name.first_given_name) > 1 and any(
        len(name.first_given_name) > 1 for name in person_names
    ):
        is_short = (
            len(normalized_name.first_given_name) <= _MAX_SHORT_GIVEN_NAME_LENGTH
            or normalized_name.first_given_name in _LONG_COMMON_GIVEN_NAMES
        )
        # A matching middle name makes a short given name distinctive.
        is_short &= not (" " in normalized_name.given and normalized_name in person_names)
        if is_common and is_short:
            return FULL_NAME_THRESHOLDS[2]
        if is_common and homonym_counts.given_name_count > AMBIGUOUS_GIVEN_NAME_COUNT:
            return FULL_NAME_THRESHOLDS[1]
        return FULL_NAME_THRESHOLDS[0]
    if normalized_name in person_names and " " in normalized_name.given and not is_common:
        return FULL_NAME_THRESHOLDS[0]
    if is_common:
        return INITIAL_ONLY_THRESHOLDS[3 if homonym_counts.person_count > 2 else 2]
    return INITIAL_ONLY_THRESHOLDS[1 if homonym_counts.given_name_count > 1 else 0]
