"""Parse SKOS taxonomies in RDF/XML or Turtle syntax."""

import logging
import re
from collections.abc import Iterator

from rdflib import RDF, SKOS, Graph, Literal, URIRef
from rdflib.term import Node

from paperwake.cli.input.taxonomies.entries import TaxonomyEntry
from paperwake.shared.errors import UserError

MAX_PARSER_ERROR_LENGTH = 200


def parse_skos_entries(content: bytes, syntax: str, file_name: str) -> Iterator[TaxonomyEntry]:
    logging.getLogger("rdflib").setLevel(logging.ERROR)  # it warns of every unusual identifier
    # The ACM CCS writes `lang` for `xml:lang`, which RDF reads as a property, losing the label.
    content = re.sub(rb"(<[\w:]+) lang=", rb"\1 xml:lang=", content)
    try:
        graph = Graph().parse(data=content, format=syntax, publicID="taxonomy://relative/")
    except Exception as error:  # rdflib's parser errors have no common base class
        reason = " ".join(str(error).split())[:MAX_PARSER_ERROR_LENGTH]
        raise UserError(f"{file_name}: is not valid SKOS: {reason}") from None

    def get_literals(concept: Node, *properties: URIRef) -> list[str]:
        """Return the literal values of `properties`, English or untagged ones first."""
        literals = [
            node
            for predicate in properties
            for node in graph.objects(concept, predicate)
            if isinstance(node, Literal)
        ]
        literals.sort(
            key=lambda literal: (not (literal.language or "en").startswith("en"), str(literal))
        )
        return [str(literal) for literal in literals]

    concepts = {
        subject
        for subject in graph.subjects(SKOS.prefLabel)
        if (subject, RDF.type, SKOS.ConceptScheme) not in graph
    }
    for concept in sorted(concepts, key=str):
        parents = concepts & {
            *graph.objects(concept, SKOS.broader),
            *graph.subjects(SKOS.narrower, concept),
        }
        if not (labels := get_literals(concept, SKOS.prefLabel)):
            raise UserError(f"{file_name}: the prefLabel of {concept} is not text.")
        label, *translations = labels
        yield TaxonomyEntry(
            id=str(concept),
            label=label,
            parent=min(map(str, parents), default=""),
            description=" ".join(get_literals(concept, SKOS.definition, SKOS.scopeNote)[:1]),
            aliases=[
                str(concept).rpartition("/")[2],
                *translations,
                *get_literals(concept, SKOS.altLabel, SKOS.notation),
            ],
        )
