"""Converts text to hashed terms: words and bigrams."""

import re
import struct
import unicodedata
import zlib
from collections import Counter
from functools import lru_cache
from itertools import pairwise

STOP_WORDS = frozenset(
    """
    a about above after again against al all almost along already also although always am among an
    and another any are as at based be because been before being below between both but by can
    cannot could did do does doing done due during each eg either et etc even every few find for
    found from further give given had has have having he her here hers him his how however ie if in
    into is it its itself just like made make many may might more most much must my namely neither
    new no nor not now of off often on once one only onto or other others our ours out over own
    paper per present presented propose proposed rather result same several she should show shown
    since so some still such than that the their theirs them themselves then there thereby therefore
    these they this those though three through thus to too toward towards two under until up upon us
    use used using various very via was we well were what when where whereas whether which while who
    whom whose why will with within without would yet you your
    """.split()  # noqa: SIM905
)

_PHRASE_DELIMITERS = ".,;:!?()"
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_IDEOGRAPH = re.compile(f"[{_IDEOGRAPHS}]")
_SEPARATOR = re.compile(rf"[^\w {_IDEOGRAPHS}{_PHRASE_DELIMITERS}]|_")
_ASCII_SEPARATORS = _SEPARATOR.sub(" ", bytes(range(128)).decode()).encode().ljust(256)
_ACCENT = re.compile("[\u0300-\u036f]")


def tokenize_text(text: str) -> list[str]:
    """Split `text` into words, phrase delimiters and single Chinese or Japanese characters.

    Bigrams of those characters approximate words.
    """
    if text.isascii():  # a translation table is much faster than a regex
        text = text.lower().encode().translate(_ASCII_SEPARATORS).decode()
    else:
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold()
        text = _IDEOGRAPH.sub(r" \g<0> ", _SEPARATOR.sub(" ", text))
    for delimiter in _PHRASE_DELIMITERS:
        if delimiter in text:
            text = text.replace(delimiter, f" {delimiter} ")
    return text.split()


@lru_cache(maxsize=2**18)
def hash_word(token: str) -> int:
    """Return an even hash, equal for singular and plural; 0 for a stop word, number or letter."""
    if token in STOP_WORDS or token.isdigit() or (len(token) < 2 and token.isascii()):
        return 0
    if len(token) > 4 and token.endswith("ies"):
        token = token[:-3] + "y"
    elif len(token) > 3 and token.endswith("s") and not token.endswith(("ss", "us", "is")):
        token = token[:-1]
    return 0 if token in STOP_WORDS else zlib.crc32(token.encode()) & ~1


def hash_bigram(first: int, second: int) -> int:
    """Return an odd hash, which cannot collide with a word's."""
    return (first * 0x9E3779B1 >> 8 ^ second) & 0xFFFFFFFF | 1


def count_terms(text: str) -> Counter[int]:
    word_hashes = list(map(hash_word, tokenize_text(text)))
    bigrams = [
        hash_bigram(first, second) for first, second in pairwise(word_hashes) if first and second
    ]
    return Counter([*filter(None, word_hashes), *bigrams])


def pack_terms(counts: Counter[int]) -> tuple[bytes, bytes]:
    """Return the values of `Work.terms` (uint32) and `Work.term_counts` (uint8, capped)."""
    capped = [count if count < 255 else 255 for count in counts.values()]
    return struct.pack(f"<{len(counts)}I", *counts), bytes(capped)


def extract_surface_forms(text: str) -> list[tuple[int, str]]:
    """Return (hash, surface form) for each term of `text`, for display."""
    tokens = tokenize_text(text)
    words = list(zip(map(hash_word, tokens), tokens, strict=True))
    bigrams = [
        (hash_bigram(first_hash, second_hash), f"{first_token} {second_token}")
        for (first_hash, first_token), (second_hash, second_token) in pairwise(words)
        if first_hash and second_hash
    ]
    return [word for word in words if word[0]] + bigrams
