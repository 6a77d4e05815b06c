"""Normalizes work types, language codes and dates."""

import calendar
import re
from collections.abc import Iterable
from functools import lru_cache

# The first match takes precedence, so "Journal Article; Review" is a review.
_REGEXES_BY_TYPE = {
    "preprint": "preprint|postedcontent|submittedversion",
    "erratum": "(published)?erratum|correction|corrigendum|retraction(ofpublication|notice)?"
    "|expressionofconcern",
    "peer-review": "peerreview(report)?|(referee|reviewer)report|decisionletter",
    "front-matter": "paratext|(front|back)matter|journal(issue|volume)|tableofcontents",
    "editorial": "editorial(material)?",
    "review": "(systematic|scoping)?review(article)?|metaanalysis|shortsurvey",
    "chapter": ".*chapter|chap|echap|inbook|incollection|book(section|part)|partofbook"
    "|referenceentry|entry(encyclopedia|dictionary)?",
    "conference-paper": "conf|cpaper|inproceedings|paperconference|proceedings(article|paper)"
    "|conference(paper|object|item|proceedings?|contribution|abstract)?|ieeeconferences|congress",
    "thesis": "thes|.*thesis.*|.*dissertation.*",
    "report": "rprt|(tech|technical|research)?report|(working|discussion)paper",
    "dataset": "data(set|base)?",
    "book": "(edited|reference|mv|e|ed)?book|monograph|proceedings",
    "other": "letter|comment|news|note|conferencereview|bookreview",
    "article": "e?jour|jfull|mgzn|(journal|research|magazine|peerreviewed|original)?article"
    "|article(journal|magazine|inpress)|ieee(journals|magazines|earlyaccessarticles)"
    "|contributiontojournal|datapaper",
}
WORK_TYPES = tuple(_REGEXES_BY_TYPE)
_PATTERNS_BY_TYPE = {name: re.compile(pattern) for name, pattern in _REGEXES_BY_TYPE.items()}
_PREPRINT_SERVER = re.compile(r"(?:\w{2,12}rxiv|corr|research square|ssrn|preprints\.org)\b", re.I)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = re.compile(
    r"\b(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b",
    re.I,
)
_YEAR = re.compile(r"(?<!\d)(1[4-9]\d\d|2[01]\d\d)(?:(\d\d)(\d\d))?(?!\d)")


def normalize_work_type(names: Iterable[str], venue: str) -> str:
    parts = (part.rpartition("/")[2] for name in names for part in name[:200].split(";"))
    words = {re.sub(r"[^a-z]", "", part.lower()) for part in parts} - {""}
    matching_types = (
        name for name, pattern in _PATTERNS_BY_TYPE.items() if any(map(pattern.fullmatch, words))
    )
    work_type = next(matching_types, "other" if words else "")
    is_preprint = work_type in ("", "article", "other", "report") and _PREPRINT_SERVER.match(venue)
    return "preprint" if is_preprint else work_type


@lru_cache(maxsize=1024)
def normalize_language_code(text: str) -> str:
    """Return the language code for `text`, a code or an English name, or "" if it is neither."""
    word = re.split(r"[^a-z]", text.strip().lower())[0]
    if word in ("en", "eng", "english", "american", "british"):  # avoids importing langcodes
        return "en"
    if not word or word in ("und", "mul", "zxx", "mis", "na"):
        return ""
    import langcodes

    if len(word) > 3:
        return _load_language_codes_by_name().get(word, "")
    return (langcodes.Language.get(word).language or "") if langcodes.tag_is_valid(word) else ""


@lru_cache(maxsize=1)
def _load_language_codes_by_name() -> dict[str, str]:
    from langcodes.registry_parser import parse_registry

    return {
        name.split(" (")[0].removeprefix("Modern ").lower(): entry["Subtag"]
        for entry in parse_registry()  # type: ignore[no-untyped-call]
        if entry.get("Type") == "language" and len(entry["Subtag"]) == 2
        if "Deprecated" not in entry
        for name in sorted(entry["Description"])
        if " " not in name.split(" (")[0].removeprefix("Modern ")
    }


def parse_partial_date(text: str) -> str:
    """Return the unambiguous ISO date prefix of `text`, or "" if it has no year.

    Accepts forms such as "2019/05//", "2000 Jan-Feb" and "25 Jul 2018".
    """
    if not (year_match := _YEAR.search(text := text[:100])):
        return ""
    month = year_match[2]
    day = year_match[3]
    if numeric_match := re.match(
        r"[-/. ](\d\d?)(?![\d:]|\s[A-Za-z])(?:[-/. ](\d\d?)(?!\d))?", text[year_match.end() :]
    ):
        month, day = numeric_match.groups()
    elif month_match := _MONTH.search(text):
        month = _MONTHS.index(month_match[1][:3].lower()) + 1
        day_match = re.search(r"(?<!\d)(\d\d?)[ -]$", text[: month_match.start()]) or re.match(
            r"\.?[ /-](\d\d?)(?![\d:])", text[month_match.end() :]
        )
        day = day_match and day_match[1]
    if not 1 <= int(month or 0) <= 12:
        return year_match[1]
    year_month = f"{year_match[1]}-{int(month):02}"
    days_in_month = calendar.monthrange(int(year_match[1]), int(month))[1]
    return f"{year_month}-{int(day):02}" if 1 <= int(day or 0) <= days_in_month else year_month


def find_earliest_date(texts: Iterable[str]) -> str:
    """Return the earliest date in `texts`, preferring the more precise: "2019-05" over "2019"."""
    # "~" sorts after "-", so a date sorts before its own prefix.
    return min(
        filter(None, map(parse_partial_date, texts)), key=lambda date: date + "~", default=""
    )
