"""One synthetic paper in every format, as (prefix, record, separator, suffix)."""

import json

SAMPLE_TITLE = "Café graphs & trees"
SAMPLE_DOI = "10.1000/xyz"
SAMPLE_ORCID = "0000-0002-1825-0097"
NATIVE_RECORD = {
    "id": "p1",
    "title": SAMPLE_TITLE,
    "abstract": "We walk.",
    "published": "2020-05-09",
    "doi": SAMPLE_DOI,
}
NATIVE_RECORD["authors"] = [{"name": "Ada van Dijk", "family": "van Dijk"}, "Bo Li"]
OPENALEX_RECORD = {
    "id": "https://openalex.org/W1",
    "doi": f"https://doi.org/{SAMPLE_DOI}",
    "title": SAMPLE_TITLE,
    "publication_date": "2020-05-09",
    "ids": {"pmid": "https://pubmed.ncbi.nlm.nih.gov/7"},
    "abstract_inverted_index": {"walk.": [1], "We": [0]},
    "authorships": [
        {"author": {"id": "https://openalex.org/A5", "display_name": "Ada van Dijk"}},
        {"author": {"id": None, "display_name": "Bo Li", "orcid": "nonsense"}},
    ],
    "locations": [{"landing_page_url": "http://arxiv.org/abs/2005.00001v2"}],
    "referenced_works": ["https://openalex.org/W2"],
    "is_retracted": True,
}
CROSSREF_RECORD = {
    "DOI": SAMPLE_DOI.upper(),
    "type": "posted-content",
    "title": ["Caf&#233; <i>graphs</i> &amp;amp; trees"],
    "abstract": "<jats:title>Abstract</jats:title><jats:p>We walk.</jats:p>",
    "issued": {"date-parts": [[2020, 5, 9]]},
    "created": {"date-parts": [[2019]]},
    "author": [{"given": "Ada", "family": "van Dijk"}, {"given": "Bo", "family": "Li"}],
    "relation": {"is-preprint-of": [{"id": "10.1000/final"}], "cites": [{"id": "10.1000/no"}]},
    "reference": [{"DOI": "10.1000/A"}, {"unstructured": "X (doi:10.1000/b)."}, {"key": "r3"}],
}
CSL_RECORD = {key: CROSSREF_RECORD[key] for key in ("DOI", "issued")} | {
    "id": "ITEM-1",
    "title": SAMPLE_TITLE,
    "abstract": "We walk.",
    "author": [
        {"given": "Ada", "non-dropping-particle": "van", "family": "Dijk"},
        {"literal": "Bo Li"},
    ],
}
PUBMED_RECORD = f"""<PubmedArticle><MedlineCitation><PMID>7</PMID><Article><Journal><JournalIssue>
<PubDate><Year>2021</Year></PubDate></JournalIssue></Journal>
<ArticleTitle>Café <i>graphs</i> &amp; trees</ArticleTitle>
<Abstract><AbstractText>We walk.</AbstractText></Abstract><AuthorList>
<Author><LastName>van Dijk</LastName><ForeName>Ada</ForeName></Author>
<Author><LastName>Li</LastName><ForeName>Bo</ForeName></Author></AuthorList><Language>ger</Language>
<ArticleDate><Year>2020</Year><Month>05</Month><Day>09</Day></ArticleDate></Article>
<MeshHeadingList><MeshHeading><DescriptorName>Trees</DescriptorName></MeshHeading></MeshHeadingList>
</MedlineCitation><PubmedData><ArticleIdList><ArticleId IdType="doi">{SAMPLE_DOI}</ArticleId>
</ArticleIdList><ReferenceList><Reference><ArticleIdList><ArticleId IdType="pubmed">8</ArticleId>
</ArticleIdList></Reference></ReferenceList></PubmedData></PubmedArticle>"""
DUBLIN_CORE_RECORD = f"""<record><header><identifier>oai:lib:1</identifier></header><metadata><dc>
<d:title>Café graphs &amp; trees</d:title><d:creator>Dijk, Ada van</d:creator>
<d:creator>Li, Bo</d:creator><d:contributor>Boss, The</d:contributor><d:type>PhD thesis</d:type>
<d:description>We walk.</d:description><d:date>2019-01-01T10:00:00Z</d:date>
<d:date>2020-05-09</d:date><d:relation>10.1000/book</d:relation>
<d:identifier>doi:{SAMPLE_DOI}</d:identifier></dc></metadata></record>"""
ARXIV_TITLE_ELEMENT = r"<title>Caf\'e graphs &amp; trees</title>"
ARXIV_RAW_RECORD = f"""\
<record><header><identifier>oai:arXiv.org:2005.00001</identifier></header><metadata>
<arXivRaw>{ARXIV_TITLE_ELEMENT}<version><date>Sat, 9 May 2020 10:00:00 GMT</date></version>\
<doi>{SAMPLE_DOI}</doi>
<authors>Ada van Dijk (1) and Bo Li (2) ((1) Here, (2) There)</authors><abstract>We walk.</abstract>
<comments>This paper has been withdrawn</comments></arXivRaw></metadata></record>"""
ATOM_RECORD = f"""<entry><id>http://arxiv.org/abs/2005.00001v3</id>\
{ARXIV_TITLE_ELEMENT}<summary>We walk.</summary>
<published>2020-05-09T10:00:00Z</published><author><name>Ada van Dijk</name></author>
<author><name>Bo Li</name></author><doi>{SAMPLE_DOI}</doi><category term="cs.DS"/></entry>"""
RSS_RECORD = f"""<item><guid>oai:arXiv.org:2005.00001v1</guid>\
{ARXIV_TITLE_ELEMENT}<DOI>{SAMPLE_DOI}</DOI>
<description>arXiv:2005.00001v1 Announce Type: new Abstract: We walk.</description>
<pubDate>Sat, 09 May 2020 00:00:00 -0400</pubDate><creator>Ada van Dijk, Bo Li</creator></item>"""
MEDLINE_RECORD = f"""PMID- 7\nDP  - 2020 May 9\nTI  - Café graphs\n      & trees\nAB  - We walk.
FAU - van Dijk, Ada\nAU  - van Dijk A\nAUID- ORCID: {SAMPLE_ORCID}\nFAU - Li, Bo\nAU  - Li B
MH  - *Trees/growth\nRN  - 0 (Lignin)\nAID - {SAMPLE_DOI} [doi]\n"""
RIS_RECORD = f"""\
TY  - CONF\nID  - 1\nTI  - {SAMPLE_TITLE}\nAU  - van Dijk, Ada\nAU  - Li, Bo\n\
A2  - Editor, An
PY  - 2020\nDA  - 2020/05/09/\nAB  - We walk.\nKW  - one\ntwo\nDO  - {SAMPLE_DOI}\nER  - \n"""
BIBTEX_RECORD = r"""@InProceedings{Dijk 2020,
  title = {Caf{\'e} {graphs} \& trees}, abstract = "We walk.",
  author = {Ada {van Dijk} and Li, Bo and others}, booktitle = g # " Days",
  year = 2020, month = may, day = 9, doi = {10.1000/xyz}}"""
WOS_RECORD = f"""\
PT J\nAF van Dijk, Ada\n   Li, Bo\nTI Café graphs\n   & trees\nAB We walk.\nLA French
CR Ng A, 2001, J X, V1, P2, DOI 10.1000/a\nPD MAY 9\nPY 2020
DI {SAMPLE_DOI}\nUT WOS:000000000000001
ER\n"""
OAI_DOCUMENT_PREFIX = '<OAI-PMH xmlns:d="http://purl.org/dc/elements/1.1/"><ListRecords>\n'
DOCUMENT_PARTS_BY_FORMAT = {
    "lines": ("", json.dumps(NATIVE_RECORD), "\n", "\n"),
    "array": ("[", json.dumps(NATIVE_RECORD, indent=1), ",", "]"),
    "openalex": ('{"meta": {}, "results": [', json.dumps(OPENALEX_RECORD), ",", "]}"),
    "crossref": (
        '{"status": "ok", "message": {"items": [',
        json.dumps(CROSSREF_RECORD),
        ",",
        "]}}",
    ),
    "csl": ("[\n", json.dumps(CSL_RECORD), ",\n", "\n]"),
    "pubmed": ("<PubmedArticleSet>\n", PUBMED_RECORD, "\n", "</PubmedArticleSet>"),
    "dc": (OAI_DOCUMENT_PREFIX, DUBLIN_CORE_RECORD, "\n", "</ListRecords></OAI-PMH>"),
    "raw": (OAI_DOCUMENT_PREFIX, ARXIV_RAW_RECORD, "\n", "</ListRecords></OAI-PMH>"),
    "atom": ('<feed xmlns="http://www.w3.org/2005/Atom">', ATOM_RECORD, "\n", "</feed>"),
    "rss": ("<rss><channel>", RSS_RECORD, "\n", "</channel></rss>"),
    "medline": ("", MEDLINE_RECORD, "\n", ""),
    "ris": ("", RIS_RECORD, "\n", ""),
    "bibtex": ("% Saved today\n@string{g = {Graph}}\n", BIBTEX_RECORD, "\n", "\n"),
    "wos": ("FN Web of Science\nVR 1.0\n", WOS_RECORD, "\n", "\nEF"),
    "csv": (
        "Our papers\n\nID;Title;Abstract;Authors;Date;DOI;References\n",
        f'p1;{SAMPLE_TITLE};We walk.;"van Dijk, Ada; Li, Bo";9 May 2020;'
        f"{SAMPLE_DOI};p2|doi:10.1000/A",
        "\n",
        "\n",
    ),
}


def build_sample_document(name, count=1):
    prefix, record, separator, suffix = DOCUMENT_PARTS_BY_FORMAT[name]
    return prefix + separator.join([record] * count) + suffix
