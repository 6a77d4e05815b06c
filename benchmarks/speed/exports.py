"""Serializes synthetic papers in other systems' export formats. Their text needs no escaping."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.harness import BenchmarkPaper

_PUBMED_TEMPLATE = """\
<PubmedArticle><MedlineCitation><PMID>{number}</PMID><Article><Journal><JournalIssue>
<PubDate><Year>{year}</Year></PubDate></JournalIssue></Journal><ArticleTitle>{title}</ArticleTitle>
<Abstract><AbstractText>{abstract}</AbstractText></Abstract><AuthorList>{names}</AuthorList>
</Article></MedlineCitation></PubmedArticle>"""
_DUBLIN_CORE_TEMPLATE = """\
<record><header><identifier>oai:library:{id}</identifier></header><metadata><dc>
<d:title>{title}</d:title>{names}<d:description>{abstract}</d:description>
<d:date>{published}</d:date></dc></metadata></record>"""
_ATOM_TEMPLATE = """<entry><id>http://arxiv.org/abs/2401.{number:05}v1</id><title>{title}</title>
<summary>{abstract}</summary><published>{published}T10:00:00Z</published>{names}</entry>"""
_MEDLINE_TEMPLATE = "PMID- {number}\nDP  - {year}\nTI  - {title}\nAB  - {abstract}\n{names}"
_RIS_TEMPLATE = "TY  - JOUR\nTI  - {title}\n{names}PY  - {year}\nAB  - {abstract}\nER  - \n"
_BIBTEX_TEMPLATE = (
    r"@article{{{id}, title = {{Caf{{\'e}} {title}}}, abstract = {{{abstract} $\alpha$}},"
    "\n  author = {{{names}}}, journal = {{{venue}}}, year = {year}}}"
)
_WOS_TEMPLATE = "PT J\nAF {names}\nTI {title}\nAB {abstract}\nPY {year}\nUT WOS:{number:015}\nER\n"
_CSV_TEMPLATE = '{id},{title},{abstract},"{names}",{published}'


class SyntheticExportFormat(NamedTuple):
    serialize_record: Callable[[BenchmarkPaper], str]
    prefix: str = ""
    suffix: str = ""
    separator: str = "\n"


def write_export(path: Path, format_name: str, papers: Iterable[BenchmarkPaper]) -> None:
    serialize_record, prefix, suffix, separator = SYNTHETIC_EXPORT_FORMATS[format_name]
    path.write_text(
        prefix + separator.join(map(serialize_record, map(_add_derived_fields, papers))) + suffix
    )


def _add_derived_fields(paper: BenchmarkPaper) -> BenchmarkPaper:
    return paper | {"number": int(paper["id"][1:]) + 1, "year": paper["published"][:4]}


def _format_authors(paper: BenchmarkPaper, template: str, separator: str = "") -> str:
    names = (author["name"].split() for author in paper["authors"])
    return separator.join(template.format(given=given, family=family) for given, family in names)


def _make_template_serializer(
    template: str, author_template: str, separator: str = ""
) -> Callable[[BenchmarkPaper], str]:
    return lambda paper: template.format(
        names=_format_authors(paper, author_template, separator), **paper
    )


def _serialize_openalex(paper: BenchmarkPaper) -> str:
    word_positions: dict[str, list[int]] = {}
    for position, word in enumerate(paper["abstract"].split()):
        word_positions.setdefault(word, []).append(position)
    work = {
        "id": f"https://openalex.org/W{paper['number']}",
        "title": paper["title"],
        "publication_date": paper["published"],
        "abstract_inverted_index": word_positions,
        "authorships": [
            {"author": {"display_name": author["name"]}} for author in paper["authors"]
        ],
        "referenced_works": [
            f"https://openalex.org/W1{reference[1:]}" for reference in paper["references"]
        ],
    }
    return json.dumps(work)


def _serialize_crossref(paper: BenchmarkPaper) -> str:
    names = (author["name"].split() for author in paper["authors"])
    work = {
        "DOI": f"10.1000/{paper['id']}",
        "title": [paper["title"]],
        "abstract": f"<jats:p>{paper['abstract']}</jats:p>",
        "issued": {"date-parts": [[int(paper["year"])]]},
        "author": [{"given": given, "family": family} for given, family in names],
        "reference": [{"DOI": f"10.1000/{reference}"} for reference in paper["references"]],
    }
    return json.dumps(work)


SYNTHETIC_EXPORT_FORMATS = {
    "JSON Lines": SyntheticExportFormat(json.dumps),
    "OpenAlex": SyntheticExportFormat(_serialize_openalex, '{"meta": {}, "results": [', "]}", ","),
    "Crossref": SyntheticExportFormat(
        _serialize_crossref, '{"status": "ok", "message": {"items": [', "]}}", ","
    ),
    "PubMed XML": SyntheticExportFormat(
        _make_template_serializer(
            _PUBMED_TEMPLATE,
            "<Author><LastName>{family}</LastName><ForeName>{given}</ForeName></Author>",
        ),
        "<PubmedArticleSet>",
        "</PubmedArticleSet>",
    ),
    "OAI-PMH": SyntheticExportFormat(
        _make_template_serializer(
            _DUBLIN_CORE_TEMPLATE, "<d:creator>{family}, {given}</d:creator>"
        ),
        '<OAI-PMH xmlns:d="http://purl.org/dc/elements/1.1/"><ListRecords>',
        "</ListRecords></OAI-PMH>",
    ),
    "arXiv Atom": SyntheticExportFormat(
        _make_template_serializer(_ATOM_TEMPLATE, "<author><name>{given} {family}</name></author>"),
        '<feed xmlns="http://www.w3.org/2005/Atom">',
        "</feed>",
    ),
    "MEDLINE": SyntheticExportFormat(
        _make_template_serializer(_MEDLINE_TEMPLATE, "FAU - {family}, {given}\n")
    ),
    "RIS": SyntheticExportFormat(
        _make_template_serializer(_RIS_TEMPLATE, "AU  - {family}, {given}\n")
    ),
    "BibTeX": SyntheticExportFormat(
        _make_template_serializer(_BIBTEX_TEMPLATE, "{family}, {given}", " and ")
    ),
    "Web of Science": SyntheticExportFormat(
        _make_template_serializer(_WOS_TEMPLATE, "{family}, {given}", "\n   "),
        "FN Web of Science\nVR 1.0\n",
        "\nEF",
    ),
    "CSV": SyntheticExportFormat(
        _make_template_serializer(_CSV_TEMPLATE, "{family}, {given}", "; "),
        "id,title,abstract,authors,date\n",
    ),
}
