"""Maps table rows to records: Scopus, Web of Science, Zotero, IEEE Xplore, PubMed or generic."""

import re

from paperwake.shared.records.formats.author_parsing import (
    parse_author,
    parse_group_author,
    split_author_list,
)
from paperwake.shared.records.formats.field_normalization import parse_partial_date
from paperwake.shared.records.formats.markup import strip_markup
from paperwake.shared.records.formats.parse_results import (
    ParsedEntry,
    RecordError,
    RecordFields,
    build_deletion_entry,
)
from paperwake.shared.records.formats.record_builder import (
    RecordBuilder,
    find_accession_number,
    split_labels,
)
from paperwake.shared.records.formats.references import (
    parse_pmid,
    parse_reference,
    split_references,
)
from paperwake.shared.records.identifiers import parse_public_id
from paperwake.shared.records.schema import normalize_iso_date

# Space-separated column names for each field, in order of preference.
_COLUMNS_BY_FIELD = {
    "id": "id paperid articleid identifier",
    "title": "title articletitle documenttitle papertitle itemtitle primarytitle titles",
    "abstract": "abstract abstractnote abstracts summary description",
    "date": "published publicationdate datepublished publisheddate pubdate date onlinedate issued",
    "year": "year publicationyear pubyear yearpublished publishedyear",
    "authors": "authorfullnames authors author authornames creators creator",
    "authorids": "authorsid authorids",
    "groups": "groupauthors",
    "orcids": "orcids",
    "venue": "venue journal sourcetitle publicationtitle journalbook journaltitle journalname"
    " booktitle conference conferencename publication source",
    "references": "references citedreferences",
    "keywords": "keywords keyword authorkeywords indexkeywords keywordsplus manualtags"
    " automatictags tags ieeeterms inspeccontrolledterms",
    "concepts": "concepts subjects subject categories topics woscategories researchareas",
    "mesh": "mesh meshterms",
    "chemical": "chemical chemicals chemicalscas",
    "gene": "gene genes",
    "doi": "doi itemdoi doilink",
    "pmid": "pmid pubmedid",
    "arxiv": "arxiv arxivid",
    "identifiers": "identifiers",
    "accession": "eid utuniquewosid utuniqueid",
    "url": "url link pdflink articleurl",
    "type": "type documenttype itemtype documentidentifier contenttype publicationtype",
    "language": "language languageoforiginaldocument lang",
    "volume": "volume",
    "page": "pages pagestart startpage",
    "extra": "extra",
    "deleted": "deleted",
    "retracted": "retracted",
}
_WOS_COLUMNS_BY_FIELD = {
    "title": "ti",
    "abstract": "ab",
    "date": "pd",
    "year": "py",
    "authors": "af au",
    "groups": "ca",
    "orcids": "oi",
    "venue": "so",
    "references": "cr",
    "keywords": "de id",
    "concepts": "wc sc",
    "doi": "di",
    "pmid": "pm",
    "accession": "ut",
    "type": "dt",
    "language": "la",
    "volume": "vl",
    "page": "bp",
}
_DATABASE_EXPORT_COLUMNS = {
    "eid",
    "ut",
    "pt",
    "utuniquewosid",
    "authorsid",
    "abstractnote",
    "documentidentifier",
}
_MISSING_VALUES = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "-"}
_TRUE_VALUES = {"true", "yes", "y", "1", "x"}
_FALSE_VALUES = {"false", "no", "n", "0", ""}

ColumnIndicesByField = dict[str, list[int]]


def map_columns_to_fields(header: list[str]) -> ColumnIndicesByField:
    is_wos = "pt" in header or ("ti" in header and "title" not in header)
    return {
        field: [header.index(name) for name in names.split() if name in header]
        for field, names in (_WOS_COLUMNS_BY_FIELD if is_wos else _COLUMNS_BY_FIELD).items()
    }


def is_record_table_header(header: list[str]) -> bool:
    mapped_fields = {field for field, indices in map_columns_to_fields(header).items() if indices}
    if len(header) == 1:
        return bool(mapped_fields & {"title", "doi"})
    return "title" in mapped_fields or (
        bool(mapped_fields & {"id", "doi", "pmid"}) and len(mapped_fields) > 1
    )


def is_database_export(header: list[str]) -> bool:
    return not _DATABASE_EXPORT_COLUMNS.isdisjoint(header)


def parse_table_row(
    columns: ColumnIndicesByField, cells: list[str], is_export: bool
) -> ParsedEntry:
    def get_values(field: str) -> list[str]:
        values = (cells[index] for index in columns.get(field, ()) if index < len(cells))
        return [_unwrap_list_literal(value) for value in values if value not in _MISSING_VALUES]

    def get_value(field: str) -> str:
        return next(iter(get_values(field)), "")

    def get_labels(field: str) -> list[str]:
        if is_export:  # labels in database exports can contain commas
            return [label for cell in get_values(field) for label in strip_markup(cell).split(";")]
        return [label for cell in get_values(field) for label in split_labels(cell)]

    for flag in ("deleted", "retracted"):
        if get_value(flag).lower() not in _TRUE_VALUES | _FALSE_VALUES:
            return RecordError(flag, f"{get_value(flag)[:50]!r} is neither true nor false")
    try:
        dates = _parse_dates(get_value("date"), get_value("year"), is_export)
    except ValueError as error:
        return RecordError("published", str(error))
    pmid_match = re.search(r"\bPMID: ?(\d+)", get_value("extra"))
    pmid = parse_pmid(get_value("pmid").removesuffix(".0") or (pmid_match[1] if pmid_match else ""))
    is_pubmed_export = columns.get("pmid") == [0]
    pubmed_url = f"https://pubmed.ncbi.nlm.nih.gov/{pmid.removeprefix('pmid:')}/" if pmid else ""
    local_id = next((cells[index] for index in columns.get("id", ()) if index < len(cells)), "")
    entry = RecordBuilder(
        id=local_id
        or find_accession_number(get_value("accession"), get_value("url"))
        or (pmid if is_pubmed_export else ""),
        title=get_value("title"),
        abstract=get_value("abstract"),
        dates=dates,
        authors=_parse_authors(
            get_value("authors"), get_value("authorids"), get_value("orcids"), is_export
        )
        + [parse_group_author(name) for name in get_value("groups").split(";")],
        venue=get_value("venue"),
        references=(split_references if is_export else _parse_references)(get_value("references")),
        keywords=get_labels("keywords"),
        concepts=get_labels("concepts"),
        entities={
            "mesh": [name for cell in get_values("mesh") for name in re.split(r"[;|]", cell)],
            "chemical": [name.split(", ")[0] for name in get_labels("chemical")],
            "gene": get_labels("gene"),
        },
        doi=get_value("doi"),
        identifiers=[
            pmid,
            get_value("arxiv"),
            f"arxiv:{get_value('arxiv')}",
            *get_labels("identifiers"),
        ],
        url=get_value("url") or (pubmed_url if is_pubmed_export else ""),
        types=get_values("type")[:1],
        language=get_value("language"),
        retracted=get_value("retracted").lower() in _TRUE_VALUES,
        locator=f"{get_value('volume')} {get_value('page')}",
    ).build_entry()
    if isinstance(entry, dict) and get_value("deleted").lower() in _TRUE_VALUES:
        return build_deletion_entry(entry["id"])
    return entry


def _unwrap_list_literal(cell: str) -> str:
    """Convert a data frame's list literal `['a', 'b']` to `a; b`."""
    if cell == "[]" or (cell.startswith(("['", '["')) and cell.endswith(("']", '"]'))):
        return "; ".join(re.split(r"""['"], ?['"]""", cell[2:-2]))
    return cell


def _parse_dates(date: str, year: str, is_export: bool) -> list[str]:
    """Parse leniently if `is_export`. Otherwise raise ValueError for an ambiguous date."""
    if is_export:
        return [parse_partial_date(date) or f"{year} {date}", year]
    try:
        return [normalize_iso_date((date or year).removesuffix(".0")[:100])]
    except ValueError:
        if re.search(r"\d[-/.]\d", date) or not (
            partial_date := parse_partial_date(f"{date} {year}")
        ):
            raise
        return [partial_date]  # such as "Spring 2019"


def _parse_references(cell: str) -> list[str]:
    """Parse a list of local row ids, public ids or citation strings."""
    parts = re.split(r"[;|\n]", cell)
    if len(parts) == 1 and all(" " not in part.strip() for part in cell.split(",")):
        parts = cell.split(",")
    elif len(parts) == 1 and all(map(parse_public_id, cell.split())):
        parts = cell.split()
    references = [part.strip() for part in parts]
    return [
        parse_reference(reference) if " " in reference else parse_public_id(reference) or reference
        for reference in references
    ]


def _parse_authors(cell: str, id_cell: str, orcid_cell: str, is_export: bool) -> list[RecordFields]:
    names = split_author_list(strip_markup(cell.replace("\n", ";")))
    author_ids = [part.strip() for part in id_cell.split(";") if part.strip()]
    if len(author_ids) != len(names):
        author_ids = [""] * len(names)
    orcids_by_name = {}
    for pair in orcid_cell.split(";"):
        author_name, _, orcid = pair.strip().casefold().rpartition("/")
        orcids_by_name[author_name] = orcid
    authors = []
    for name, author_id in zip(names, author_ids, strict=True):
        if match := re.search(r" \((\d{6,12})\)$", name):
            name = name[: match.start()]
            author_id = match[1]
        if is_export:
            author_id = f"scopus:{author_id}" if author_id.isdigit() else ""
        authors.append(
            parse_author(name, orcid=orcids_by_name.get(name.casefold(), ""), identifier=author_id)
        )
    return authors
