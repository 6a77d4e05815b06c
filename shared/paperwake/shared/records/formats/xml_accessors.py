"""Namespace-agnostic accessors for XML elements."""

from functools import cache

from lxml import etree

XmlElement = etree._Element


@cache
def _add_namespace_wildcards(path: str) -> str:
    return "/".join(step if step in ("", ".", "*") else "{*}" + step for step in path.split("/"))


def find_xml_elements(element: XmlElement, path: str) -> list[XmlElement]:
    return element.findall(_add_namespace_wildcards(path))


def get_local_name(element: XmlElement) -> str:
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def get_inner_text(element: XmlElement) -> str:
    return ("".join(element.itertext()) if len(element) else element.text or "").strip()


def get_xml_texts(element: XmlElement, path: str) -> list[str]:
    return [text for child in find_xml_elements(element, path) if (text := get_inner_text(child))]


def get_xml_text(element: XmlElement, *paths: str) -> str:
    """Return the first non-empty text at any of `paths`, or ""."""
    return next((text for path in paths for text in get_xml_texts(element, path)), "")
