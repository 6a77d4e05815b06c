"""Parses author names and author lists."""

import re

from paperwake.shared.records.formats.markup import strip_markup
from paperwake.shared.records.formats.parse_results import RecordFields
from paperwake.shared.records.identifiers import parse_orcid
from paperwake.shared.records.name_parsing import PersonName, split_name

_PLACEHOLDER_NAME = re.compile(
    r"(?:and )?others|et\.? al\.?|\[?(?:anon\.?|anonymous|unknown|no authors?\b.*)\]?|\W*", re.I
)
_ORGANIZATION_WORD = re.compile(
    r"\b(?:collaborat(?:ion|ors|ive)|consortium|group|committee|team|investigators|association"
    r"|society|organi[sz]ation|university|institute|council|network|department|cent(?:er|re)"
    r"|ministry|agency|foundation|initiative|commission|project|laboratory|inc|ltd)\b",
    re.I,
)
_INITIALS = re.compile(r"(?:[^\W\d_a-z]\.?[ -]?){1,4}")
_SUFFIX = re.compile(r"(?:Jr|Sr|II|III|IV|2nd|3rd)\.?")
_MAX_NAME_LENGTH = 500


def parse_author(
    name: str = "", given: str = "", family: str = "", orcid: str = "", identifier: str = ""
) -> RecordFields:
    """Return the fields of one author, or {} for a placeholder such as "et al."."""
    name, given, family = (strip_markup(part)[:_MAX_NAME_LENGTH] for part in (name, given, family))
    if given and family:
        person_name = PersonName(given, family)
    elif _PLACEHOLDER_NAME.fullmatch(
        name := re.sub(r",? et\.? al\.?$", "", name or family or given)
    ):
        person_name = PersonName("", "")
    else:
        person_name = (
            PersonName("", name.rstrip(","))
            if _ORGANIZATION_WORD.search(name)
            else split_name(name)
        )
        # A catalogue that writes "Dijk, A. van" indexes the person under "Dijk".
        index_name = name.partition(",")[0].strip()
        if index_name and person_name.family.endswith(f" {index_name}"):
            person_name = PersonName(str(person_name).removesuffix(index_name).strip(), index_name)
    orcid = re.sub(r"^(\d{4})(\d{4})(\d{4})(\d{3}[\dX])$", r"\1-\2-\3-\4", orcid.strip())
    fields = {
        "id": identifier,
        "name": str(person_name),
        "family": person_name.family,
        "orcid": parse_orcid(orcid),
    }
    return {key: value for key, value in fields.items() if value}


def parse_group_author(name: str) -> RecordFields:
    name = strip_markup(name)[:_MAX_NAME_LENGTH]
    return {} if _PLACEHOLDER_NAME.fullmatch(name) else {"name": name, "family": name}


def split_author_list(text: str) -> list[str]:
    """Split `text` on semicolons, pipes or newlines if it has any, else on "and" and commas."""
    if re.search(r"[;|\n]", text):
        return [name.strip() for name in re.split(r"[;|\n]", text) if name.strip()]
    text = " ".join(text.split())
    if "," not in text and _ORGANIZATION_WORD.search(text):
        return [text]
    return [name for part in re.split(r" (?:and|&) ", text) for name in _split_on_commas(part)]


def _split_on_commas(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    parts = [
        part for part in parts if not (_PLACEHOLDER_NAME.fullmatch(part) or _SUFFIX.fullmatch(part))
    ]
    if (
        len(parts) > 1
        and re.search(r" [A-Z]{1,3}\.$", parts[-1])
        and "." not in "".join(parts[:-1])
    ):
        parts[-1] = parts[-1].removesuffix(".")  # PubMed ends the list with a period
    pairs = list(zip(parts[::2], parts[1::2], strict=False))
    if len(parts) % 2 == 0 and all(_is_inverted_name(*pair) for pair in pairs):
        return [", ".join(pair) for pair in pairs]
    names: list[str] = []
    for part in parts:
        if names and "," not in names[-1] and _INITIALS.fullmatch(part):
            names[-1] += f", {part}"
        else:
            names.append(part)
    return names


def _is_inverted_name(first: str, second: str) -> bool:
    """Return whether the pair is one name ("van Dijk, Ada"), not two ("Ada van Dijk, Bo Li")."""
    if _INITIALS.fullmatch(second):
        return True
    if _INITIALS.fullmatch(first.rpartition(" ")[2]) or _ORGANIZATION_WORD.search(
        first + " " + second
    ):
        return False
    return " " not in second or not split_name(first).given or bool(re.search(r" \w\.$", second))
