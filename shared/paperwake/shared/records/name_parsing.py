"""Splits person names into given and family names."""

import re
from typing import NamedTuple

_PARTICLES = frozenset(
    "af al bin da das de del della den der di do dos du el ibn la le ten ter van vom von zu".split()  # noqa: SIM905
)
_SHORT_FAMILY_NAMES = frozenset(
    [
        "CAI",
        "CAO",
        "GAO",
        "GUO",
        "HAN",
        "HE",
        "HU",
        "KIM",
        "LEE",
        "LI",
        "LIM",
        "LIN",
        "LIU",
        "LU",
        "LUO",
        "NG",
        "SUN",
        "WU",
        "XU",
        "YU",
        "ZHU",
    ]
)
_SUFFIX = re.compile(r",? (?:Jr|Sr|(?<=, )MD|II|III|IV|PhD|Ph\.D|2nd|3rd)\.?(?=,|$)")
_HONORIFIC = re.compile(r"^(?:(?:Dr|Prof|Mr|Mrs|Ms)\.? )+(?=\S)")
_LIFE_DATES = re.compile(r", \(?\d{4}-(?:\d{4})?\)?\.?$")


class PersonName(NamedTuple):
    given: str
    family: str

    def __str__(self) -> str:
        return f"{self.given} {self.family}".strip()


def split_name(text: str) -> PersonName:
    """Split a name written in any common order.

    Accepts "Ada van Dijk", "van Dijk, Ada", "Dijk, A. van", "van Dijk AB" and "van Dijk A.B.".
    """
    text = _HONORIFIC.sub("", _SUFFIX.sub("", _LIFE_DATES.sub("", " ".join(text.split()))))
    family, _, given = (part.strip() for part in text.partition(","))
    if family and given:
        words = given.split()
        start = _find_particle_start(words, len(words))
        return PersonName(" ".join(words[:start]), " ".join([*words[start:], family]))
    words = (family or given).split()
    end = len(words)
    while end > 1 and _is_initials(words[end - 1], is_all_uppercase=text.isupper()):
        end -= 1
    if end < len(words) and not _is_initials(words[0], is_all_uppercase=True):
        return PersonName(" ".join(words[end:]), " ".join(words[:end]))
    start = _find_particle_start(words, len(words) - 1)
    return PersonName(" ".join(words[:start]), " ".join(words[start:]))


def _find_particle_start(words: list[str], end: int) -> int:
    while end > 0 and words[end - 1].lower() in _PARTICLES:
        if end == 1 and not words[0].islower():  # "Al Gore" and "Di Wu" have given names
            break
        end -= 1
    return end


def _is_initials(word: str, is_all_uppercase: bool) -> bool:
    """Return whether `word` is initials, and not an upper-case family name as in "Wei LI"."""
    letters = word.replace(".", "").replace("-", "")
    is_dotted = "." in word and all(len(part) <= 1 for part in re.split(r"[.-]", word))
    max_initial_count = 2 if is_all_uppercase else 3
    return letters.isupper() and (
        is_dotted or (len(letters) <= max_initial_count and word not in _SHORT_FAMILY_NAMES)
    )
