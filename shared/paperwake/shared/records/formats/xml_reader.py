"""Streaming XML reader.

Each record is parsed separately with the document's namespaces, so memory use is constant and a
malformed record, which is common in repository responses, does not affect the others.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

from lxml import etree

from paperwake.shared.errors import UserError
from paperwake.shared.records.formats import arxiv, oai, pubmed
from paperwake.shared.records.formats.input_stream import (
    MAX_RECORD_BYTES,
    RECORD_TOO_LONG_MESSAGE,
    ByteReader,
    InputStream,
)
from paperwake.shared.records.formats.parse_results import (
    ParsedEntries,
    ParsedEntry,
    RecordError,
    build_service_error,
)
from paperwake.shared.records.formats.xml_accessors import XmlElement, get_local_name, get_xml_text

_CHUNK_BYTES = 2**16
_MAX_TAG_BYTES = 2_000
_MAX_WRAPPER_BYTES = 2**13
# Forbidden in XML, but common in text pasted from PDFs.
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))


class _XmlFormat(NamedTuple):
    record_tags: tuple[str, ...]
    parse_record: Callable[[XmlElement], Iterable[ParsedEntry]]
    # Receives the root element, parsed up to the first record.
    check_root: Callable[[XmlElement], None] | None = None
    start_tag_suffix: str = "[ \t\r\n/>]"  # regex that follows the name in a record's start tag


_PUBMED = _XmlFormat(
    ("PubmedArticle", "PubmedBookArticle", "DeleteCitation", "DeleteDocument"),
    pubmed.parse_pubmed_element,
)
# A MARC record inside an OAI record has the same name, but no header.
_OAI = _XmlFormat(
    ("record",),
    oai.parse_oai_record,
    oai.check_oai_response,
    r"(?:\s[^<>]{0,900})?>\s{0,900}<(?:[\w-]{1,20}:)?header",
)
_RSS = _XmlFormat(("item",), arxiv.parse_arxiv_rss_item, arxiv.check_arxiv_feed)
_FORMATS_BY_ROOT_TAG = {
    **dict.fromkeys(("PubmedArticleSet", "PubmedBookArticleSet", *_PUBMED.record_tags), _PUBMED),
    **dict.fromkeys(("OAI-PMH", "ListRecords", "records", "record"), _OAI),
    **dict.fromkeys(("feed", "entry"), _XmlFormat(("entry",), arxiv.parse_arxiv_atom_entry)),
    "rss": _RSS,
    "RDF": _RSS,
}


def read_xml_records(content: InputStream) -> ParsedEntries:
    head = re.sub(r"^<\?xml[^>]*>", "", content.head_text.lstrip()[:_CHUNK_BYTES])
    root = _parse_root(head.encode(errors="replace"))
    xml_format = _detect_format(root)
    root_tag = get_local_name(root)
    encoding = None if content.encoding == "utf-8" else "utf-8"
    tag_regex = "|".join(xml_format.record_tags)
    record_start = re.compile(
        rf"<(?:[\w-]{{1,20}}:)?(?:{tag_regex}){xml_format.start_tag_suffix}".encode()
    )
    fragments = _split_fragments(content.get_utf8_reader(), record_start)
    preamble = next(fragments)
    last_fragment = preamble
    line_number = 1 + preamble.count(b"\n")
    preamble = preamble.lstrip()
    wrapper = _build_wrapper(preamble, root, content.encoding != "utf-8")
    if xml_format.check_root and root_tag not in xml_format.record_tags:
        xml_format.check_root(_parse_root(preamble, encoding))
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    for fragment in fragments:
        last_fragment = fragment
        record = _parse_fragment(wrapper, fragment, parser)
        entries = [record] if isinstance(record, RecordError) else xml_format.parse_record(record)
        for entry in entries:
            yield line_number, entry
        line_number += fragment.count(b"\n")
    root_end = rf"[/:]{root_tag}\s*>|<{root_tag}\b[^<>]*/>".encode()
    if not re.search(root_end, last_fragment[-_CHUNK_BYTES:]):
        raise UserError(f"is cut off: the XML ends at line {line_number} with no </{root_tag}>.")


def _detect_format(root: XmlElement) -> _XmlFormat:
    name = get_local_name(root)
    if name in _FORMATS_BY_ROOT_TAG:
        return _FORMATS_BY_ROOT_TAG[name]
    if error := get_xml_text(root, ".//ERROR"):
        raise build_service_error("PubMed", error)
    if name.lower() == "html":
        title = " ".join(get_xml_text(root, ".//title").split())[:100]
        raise UserError(f"is a web page{f' titled {title!r}' if title else ''}, not records.")
    raise UserError(f"is XML whose root is <{name}>, not PubMed, OAI-PMH or an arXiv feed.")


def _parse_root(head: bytes, encoding: str | None = None) -> XmlElement:
    parser = etree.XMLParser(
        recover=True, resolve_entities=False, no_network=True, encoding=encoding
    )
    try:
        root: XmlElement | None = etree.fromstring(head, parser)
    except etree.XMLSyntaxError:
        root = None
    if root is None:
        raise UserError("begins like XML, but is cut off or is not XML.")
    return root


def _split_fragments(stream: ByteReader, record_start: re.Pattern[bytes]) -> Iterator[bytes]:
    """Yield the bytes before the first record, then each record with the bytes that follow it."""
    buffer = bytearray()
    search_offset = 0
    while chunk := stream.read(_CHUNK_BYTES):
        buffer += chunk.translate(None, _CONTROL_BYTES)
        fragment_start = 0
        for boundary in [match.start() for match in record_start.finditer(buffer, search_offset)]:
            yield bytes(buffer[fragment_start:boundary])
            fragment_start = boundary
            search_offset = boundary + 1
        del buffer[:fragment_start]
        search_offset = max(search_offset - fragment_start, len(buffer) - _MAX_TAG_BYTES)
        if len(buffer) > MAX_RECORD_BYTES:
            raise UserError(RECORD_TOO_LONG_MESSAGE)
    yield bytes(buffer)


def _build_wrapper(preamble: bytes, root: XmlElement, is_recoded: bool) -> bytes:
    """Return the prefix of a one-record document with the file's encoding and namespaces."""
    declaration = None if is_recoded else re.match(rb"<\?xml[^>]*>", preamble)
    namespaces = {
        prefix: uri
        for element in (root, *islice(root.iterchildren("*"), 3))
        for prefix, uri in element.nsmap.items()
        if prefix
    }
    attributes = "".join(f" xmlns:{prefix}={quoteattr(uri)}" for prefix, uri in namespaces.items())
    # The DTD is never loaded. Declaring one makes "&nbsp;" an unresolved entity, not an error.
    prolog = f'<!DOCTYPE one SYSTEM "none"><one{attributes}>'.encode("ascii", "xmlcharrefreplace")
    wrapper = (declaration[0] if declaration else b"") + prolog
    if len(wrapper) > _MAX_WRAPPER_BYTES:
        raise UserError(f"has over {_MAX_WRAPPER_BYTES >> 10} KiB of XML declarations.")
    return wrapper


def _parse_fragment(
    wrapper: bytes, fragment: bytes, parser: etree.XMLParser
) -> XmlElement | RecordError:
    tag = re.split(rb"[\s/>]", fragment[1:_MAX_TAG_BYTES], maxsplit=1)[0]
    end_offsets = [match.end() for match in re.finditer(rb"</%b\s*>" % re.escape(tag), fragment)]
    if not end_offsets and (empty_element := re.match(rb"<[^<>]*/>", fragment)):
        end_offsets = [empty_element.end()]
    if not end_offsets:
        return RecordError("", f"is cut off: it has no </{tag.decode(errors='replace')}>")
    try:
        return etree.fromstring(wrapper + fragment[: end_offsets[-1]] + b"</one>", parser)[0]
    except etree.XMLSyntaxError as error:
        reason = re.sub(r",? line \d+(, column \d+)?", "", " ".join(str(error.msg).split()))
        return RecordError("", f"malformed XML: {reason}")
