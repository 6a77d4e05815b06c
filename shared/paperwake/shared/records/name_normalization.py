"""Normalizes person names so that variants of one name can be compared."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from anyascii import anyascii

from paperwake.proto.v1.catalogue_pb2 import Author
from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.records.name_parsing import split_name

_WORD = re.compile(r"[A-Za-z0-9]+")
_INTRA_NAME_PUNCTUATION = re.compile(r"['`]|(?<=[A-Za-z]{2})-(?=[A-Za-z]{2})")  # O'Neil, Xiao-Ming
_TRANSLITERATED_UMLAUT = re.compile(r"(?<=[aou])e")  # Mueller is Müller


class NormalizedName(NamedTuple):
    family: str  # the last word of the family name
    given: str  # space-separated words and initials

    @property
    def first_given_name(self) -> str:
        return self.given.partition(" ")[0]

    @property
    def blocking_key(self) -> str:
        """The family name and first initial, which all variants of a name share."""
        return f"{self.family} {self.given[:1]}"

    def is_compatible_with(self, other: NormalizedName) -> bool:
        return self.family == other.family and are_given_names_compatible(self.given, other.given)


@lru_cache(maxsize=2**16)
def normalize_name(name: str) -> NormalizedName:
    if not name.isascii() and not re.search(r"[A-Za-z\u0370-\u052f]", name):
        # Transliterating these scripts would map different names to the same string.
        return NormalizedName(re.sub(r"[\W_]", "", name), "")
    parts = split_name(name)
    family = (_WORD.findall(anyascii(parts.family).replace("'", "").lower()) or [""])[-1]
    max_initial_count = 2 if name.isupper() else 3
    given: list[str] = []
    for word in _WORD.findall(_INTRA_NAME_PUNCTUATION.sub("", anyascii(parts.given))):
        if word.isupper() and len(word) <= max_initial_count:
            given.extend(word)  # "AB" is the initials "A" and "B"
        else:
            given.append(word)
    return NormalizedName(
        _TRANSLITERATED_UMLAUT.sub("", family) if len(family) > 4 else family,
        " ".join(given).lower(),
    )


def get_full_name(author: Author) -> str:
    """Return the author's name, with a comma after the family name if that comes first."""
    name = author.name
    family = author.family
    comes_first = family and name.startswith(f"{family} ") and not name.endswith(family)
    return f"{family},{name[len(family) :]}" if comes_first and "," not in name else name


def matches_name_variants(names: Iterable[str], normalized_name: NormalizedName) -> bool:
    """Return whether `normalized_name` is compatible with a person whose variants are `names`.

    Only the longest variant with the same blocking key is compared: "John Smith" matches a person
    known as "J. Smith", unless that person is also known as "Jane Smith".
    """
    variants = [
        variant
        for variant in map(normalize_name, names)
        if variant.blocking_key == normalized_name.blocking_key
    ]
    if not variants:
        return False
    longest = max(variants, key=lambda variant: (len(variant.first_given_name), len(variant.given)))
    return normalized_name.is_compatible_with(longest)


def are_given_names_compatible(left: str, right: str) -> bool:
    """Return whether two given names can belong to one person, like "j", "jane" and "jane a"."""
    if left == right:
        return True
    if not left or not right:
        return False
    left_words = left.split()
    right_words = right.split()
    return left.replace(" ", "") == right.replace(" ", "") or all(
        left_word == right_word or left_word == right_word[0] or left_word[0] == right_word
        for left_word, right_word in zip(left_words, right_words, strict=False)
    )


def compute_name_blocking_key(normalized_name: NormalizedName) -> int:
    """Return the key of the block that lists the people who may have `normalized_name`."""
    return hash_to_key("namesakes", normalized_name.blocking_key)
