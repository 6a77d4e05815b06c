"""Parses PubMed XML: articles, book articles and deletions."""

from collections.abc import Iterator

from paperwake.shared.records.formats.author_parsing import parse_author, parse_group_author
from paperwake.shared.records.formats.parse_results import (
    ParsedEntry,
    RecordError,
    RecordFields,
    build_deletion_entry,
)
from paperwake.shared.records.formats.record_builder import RecordBuilder
from paperwake.shared.records.formats.references import find_doi, parse_pmid, parse_reference
from paperwake.shared.records.formats.xml_accessors import (
    XmlElement,
    find_xml_elements,
    get_inner_text,
    get_local_name,
    get_xml_text,
    get_xml_texts,
)

_MISSING_PMID_ERROR = RecordError("id", "has no valid PMID")


def parse_pubmed_element(element: XmlElement) -> Iterator[ParsedEntry]:
    if get_local_name(element).startswith("Delete"):
        for pmid in get_xml_texts(element, "PMID"):
            yield (
                build_deletion_entry(parse_pmid(pmid)) if parse_pmid(pmid) else _MISSING_PMID_ERROR
            )
    else:
        yield _parse_article(element)


def unwrap_translated_title(title: str) -> str:
    """Remove the brackets that PubMed puts around a translated title."""
    if title.startswith("[") and title.endswith(("]", "].")) and title.count("[") == 1:
        title = title[1:].removesuffix(".").removesuffix("]")
    return "" if title.rstrip(".") == "Not Available" else title


def _parse_article(element: XmlElement) -> ParsedEntry:
    if not (identifier := parse_pmid(get_xml_text(element, "*/PMID"))):
        return _MISSING_PMID_ERROR
    citation = find_xml_elements(element, "*/PMID")[0].getparent()
    assert citation is not None
    article = next(iter(find_xml_elements(citation, "Article")), citation)
    is_book = get_local_name(citation) == "BookDocument"
    article_title = get_xml_text(article, "ArticleTitle")
    sections = find_xml_elements(article, "Abstract/AbstractText") or find_xml_elements(
        citation, "OtherAbstract/AbstractText"
    )
    return RecordBuilder(
        id=identifier,
        title=unwrap_translated_title(article_title)
        or get_xml_text(article, "VernacularTitle", "Book/BookTitle"),
        abstract=" ".join(map(_format_abstract_section, sections)),
        dates=_get_dates(article),
        authors=_parse_authors(article),
        venue=get_xml_text(article, "Journal/Title", "Journal/ISOAbbreviation", "Book/BookTitle"),
        references=[
            _parse_reference_element(reference)
            for reference in find_xml_elements(element, ".//Reference")
        ],
        keywords=get_xml_texts(citation, "KeywordList/Keyword"),
        entities={
            "mesh": get_xml_texts(citation, "MeshHeadingList/MeshHeading/DescriptorName")
            + get_xml_texts(citation, "SupplMeshList/SupplMeshName"),
            "chemical": get_xml_texts(citation, "ChemicalList/Chemical/NameOfSubstance"),
            "gene": get_xml_texts(citation, "GeneSymbolList/GeneSymbol"),
        },
        doi=get_xml_text(element, "*/ArticleIdList/ArticleId[@IdType='doi']")
        or _find_location_doi(article),
        url=f"https://pubmed.ncbi.nlm.nih.gov/{identifier.removeprefix('pmid:')}/",
        types=["chapter" if article_title else "book"]
        if is_book
        else get_xml_texts(article, "PublicationTypeList/PublicationType"),
        language=get_xml_text(article, "Language"),
        retracted=bool(
            find_xml_elements(citation, "*/CommentsCorrections[@RefType='RetractionIn']")
        ),
    ).build_entry()


def _get_dates(article: XmlElement) -> list[str]:
    paths = ("ArticleDate", "Journal/JournalIssue/PubDate", "ContributionDate")
    dates = [date for path in paths for date in find_xml_elements(article, path)]
    dates = dates or find_xml_elements(article, "Book/PubDate")
    return [" ".join(get_xml_texts(date, "*")) for date in dates]


def _parse_authors(article: XmlElement) -> list[RecordFields]:
    author_lists = find_xml_elements(article, "AuthorList")
    author_lists = author_lists or find_xml_elements(article, "Book/AuthorList")
    return [
        _parse_author_element(author)
        for author_list in author_lists
        if author_list.get("Type") != "editors"
        for author in find_xml_elements(author_list, "Author")
        if author.get("ValidYN") != "N"
    ]


def _find_location_doi(article: XmlElement) -> str:
    for location in find_xml_elements(article, "ELocationID"):
        if location.get("EIdType") == "doi" and location.get("ValidYN") != "N":
            return get_inner_text(location)
    return ""


def _format_abstract_section(section: XmlElement) -> str:
    label = section.get("Label", "UNLABELLED")
    return (
        get_inner_text(section) if label == "UNLABELLED" else f"{label}: {get_inner_text(section)}"
    )


def _parse_author_element(author: XmlElement) -> RecordFields:
    if name := get_xml_text(author, "CollectiveName"):
        return parse_group_author(name)
    given = get_xml_text(author, "ForeName", "Initials")
    family = get_xml_text(author, "LastName")
    return parse_author("", given, family, get_xml_text(author, "Identifier[@Source='ORCID']"))


def _parse_reference_element(reference: XmlElement) -> str:
    ids_by_type = {
        article_id.get("IdType"): get_inner_text(article_id)
        for article_id in find_xml_elements(reference, "ArticleIdList/ArticleId")
    }
    return (
        parse_pmid(ids_by_type.get("pubmed", ""))
        or find_doi(ids_by_type.get("doi", ""))
        or parse_reference(get_xml_text(reference, "Citation"))
    )
