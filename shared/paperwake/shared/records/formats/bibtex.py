"""Parses BibTeX and BibLaTeX."""

import logging
import re
from collections.abc import Iterable, Iterator

from bibtexparser import model
from bibtexparser.splitter import Splitter

from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import normalize_column_name
from paperwake.shared.records.formats.author_parsing import parse_author, parse_group_author
from paperwake.shared.records.formats.input_stream import MAX_RECORD_BYTES, RECORD_TOO_LONG_MESSAGE
from paperwake.shared.records.formats.markup import convert_tex_to_text
from paperwake.shared.records.formats.parse_results import (
    ParsedEntries,
    ParsedEntry,
    RecordError,
    RecordFields,
)
from paperwake.shared.records.formats.record_builder import (
    RecordBuilder,
    find_accession_number,
    split_labels,
)
from paperwake.shared.records.formats.references import (
    find_arxiv_id,
    parse_pmid,
    parse_reference,
    split_references,
)

# Failed blocks are reported as `RecordError`, so the library need not log them.
logging.getLogger("bibtexparser").setLevel(logging.CRITICAL)

_MAX_REASON_LENGTH = 200
_MAX_MACRO_EXPANSION = 10_000  # characters that @string macros may add to one value
_BLOCK_START = re.compile(r"\s*@\w+\s*[{(]")
_COMMENT_LINE = re.compile(r"\s*%(?:[^{}]*$|\s*(?:@|[\w-]+\s*=))")
_VENUE_FIELDS = ("journal", "journaltitle", "booktitle", "eventtitle", "school", "institution")


def read_bibtex(lines: Iterable[str]) -> ParsedEntries:
    macros: dict[str, str] = {}
    for first_line, text in _split_blocks(lines):
        blocks = Splitter(text).split().blocks
        if all(isinstance(block, model.ImplicitComment) for block in blocks):
            yield first_line, RecordError("", "broken BibTeX entry")
        for block in blocks:
            line_number = first_line + (block.start_line or 0)
            if isinstance(block, model.DuplicateFieldKeyBlock | model.DuplicateBlockKeyBlock):
                block = block.ignore_error_block or block
            if isinstance(block, model.String):
                macros[block.key.lower()] = _expand_value(block.value, macros)
            elif isinstance(block, model.Entry):
                fields: dict[str, str] = {}
                for field in block.fields:
                    name = normalize_column_name(field.key)
                    value = _expand_value(field.value, macros)
                    is_repeated_keywords = name == "keywords" and name in fields
                    fields[name] = f"{fields[name]}; {value}" if is_repeated_keywords else value
                yield line_number, _parse_entry(block.entry_type, block.key, fields)
            elif isinstance(block, model.ParsingFailedBlock):
                reason = " ".join(str(getattr(block.error, "abort_reason", block.error)).split())
                reason = reason[:_MAX_REASON_LENGTH].rstrip(".")
                yield line_number, RecordError("", f"broken BibTeX entry: {reason}")


def _split_blocks(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each block with its line number, so that an unclosed brace affects only one entry."""
    block = list[str]()
    start_line = 0
    size = 0
    for line_number, line in enumerate(lines, 1):
        if _BLOCK_START.match(line):
            if block:
                yield start_line, "".join(block)
            block = []
            start_line = line_number
            size = 0
        if start_line and not _COMMENT_LINE.match(line):
            block.append(line)
            if (size := size + len(line)) > MAX_RECORD_BYTES:
                raise UserError(RECORD_TOO_LONG_MESSAGE)
    if block:
        yield start_line, "".join(block)


def _split_outside_braces(text: str, separator: str, respect_quotes: bool) -> Iterator[str]:
    """Split `text` at each match of `separator` that is outside braces."""
    depth = 0
    is_quoted = False
    start = 0
    for match in re.finditer(rf'\\.|[{{}}"]|({separator})', text, re.IGNORECASE):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        is_quoted ^= respect_quotes and match[0] == '"' and not depth
        if match[1] and not depth and not is_quoted:
            yield text[start : match.start()].strip()
            start = match.end()
    yield text[start:].strip()


def _expand_value(raw_value: str, macros: dict[str, str]) -> str:
    """Resolve @string `macros` and "#" concatenation in `raw_value`, and strip its delimiters."""
    operands: Iterable[str] = [raw_value.strip()]
    if "#" in raw_value:
        operands = _split_outside_braces(raw_value, "#", respect_quotes=True)
    parts = []
    size = 0
    for part in operands:
        is_literal = part.startswith(("{", '"'))
        parts.append(part[1:-1] if is_literal else macros.get(part.lower(), part))
        if (size := size + len(parts[-1])) > len(raw_value) + _MAX_MACRO_EXPANSION:
            raise UserError("has @string definitions that expand to over 10,000 characters.")
    return "".join(parts)


def _parse_entry(entry_type: str, citation_key: str, fields: dict[str, str]) -> ParsedEntry:
    def get_verbatim(*names: str) -> str:
        value = next(filter(None, map(fields.get, names)), "")
        return re.sub(r"\\url|[\\{}]", "", value.replace("\\textunderscore ", "_")).strip()

    def get_text(*names: str) -> str:
        return convert_tex_to_text(" ".join(next(filter(None, map(fields.get, names)), "").split()))

    archive = get_verbatim("archiveprefix", "eprinttype").lower()
    eprint = get_verbatim("eprint", "arxivid")
    venue = get_text(*_VENUE_FIELDS)
    volume = get_verbatim("volume")
    venue_arxiv_id = find_arxiv_id(venue) or find_arxiv_id(f"arxiv:{volume.removeprefix('abs/')}")
    date_parts = " ".join(map(get_verbatim, ("year", "month", "day")))
    names = _split_outside_braces(
        " ".join(fields.get("author", "").split()), " and ", respect_quotes=False
    )
    keyword_fields = ("authorkeywords", "keywords", "keyword", "keywordsplus")
    return RecordBuilder(
        id=find_accession_number(citation_key, get_verbatim("uniqueid"), get_verbatim("url")),
        title=": ".join(filter(None, [get_text("title"), get_text("subtitle")])),
        abstract=get_text("abstract"),
        dates=[get_verbatim("date") or date_parts.replace("  ", " ")],
        authors=[_parse_author_name(name) for name in names],
        venue="arXiv" if venue_arxiv_id else venue,
        references=[
            parse_reference(citation) for citation in get_verbatim("citedreferences").split("\n")
        ]
        + split_references(get_verbatim("references")),
        keywords=[keyword for name in keyword_fields for keyword in split_labels(get_text(name))],
        concepts=[
            *get_text("webofsciencecategories").split(";"),
            get_verbatim("primaryclass", "eprintclass"),
        ],
        doi=get_verbatim("doi"),
        identifiers=[
            venue_arxiv_id,
            f"arxiv:{eprint.lower().removeprefix('arxiv:')}" if archive in ("", "arxiv") else "",
            parse_pmid(get_verbatim("pmid", "pubmedid") or (eprint if archive == "pubmed" else "")),
        ],
        url=get_verbatim("url", "howpublished"),
        types=[entry_type, get_text("type", "documenttype")],
        language=get_text("language", "langid"),
        locator=f"{volume} {get_verbatim('pages')}",
    ).build_entry()


def _parse_author_name(name: str) -> RecordFields:
    if re.fullmatch(r"\{(?:[^{}]|\{[^{}]*\})*\}", name):
        return parse_group_author(convert_tex_to_text(name))
    if braced := re.fullmatch(r"([^,{}]+) \{([^{}]+)\}", name):  # "Ada {van Dijk}"
        return parse_author("", convert_tex_to_text(braced[1]), convert_tex_to_text(braced[2]))
    return parse_author(convert_tex_to_text(name))
