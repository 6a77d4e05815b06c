"""External names that a running system does not reveal.

This is the only module here that refers to paperwake's Python identifiers and file paths. After a
rename, update the references in it, and leave the snapshots as they are.
"""

import ast
import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

from paperwake.gateway.entity_resolution.author_matching import hash_author_name
from paperwake.gateway.entity_resolution.record_matching import MatchFeatures
from paperwake.proto.v1.catalogue_pb2 import Author, Record
from paperwake.shared.hashed_keys import (
    compute_person_key,
    compute_tag_key,
    compute_user_key,
    compute_work_key,
    hash_to_key,
)
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.recommender.ranking import feature_names
from paperwake.shared.recommender.text.tokenization import hash_bigram, hash_word
from paperwake.shared.records.facets import extract_facets, hash_facet
from paperwake.shared.records.formats.references import hash_normalized_text
from paperwake.shared.records.name_normalization import compute_name_blocking_key, normalize_name
from paperwake.shared.redis import keys
from paperwake.shared.repositories.harvesters import compute_harvester_key
from paperwake.shared.repositories.model_registry import Versions
from paperwake.shared.repositories.training_jobs import JobType
from paperwake.shared.settings import Settings

ROOT = Path(__file__).parents[2]
SOURCE_DIRECTORIES = (ROOT / "shared", ROOT / "services")
TEMPLATE_DIRECTORIES = {
    "mail": ROOT / "services/paperwake/notifier/templates",
    "portal": ROOT / "services/paperwake/portal/templates",
}


def list_setting_names():
    prefix = Settings.model_config["env_prefix"]
    for name, field in Settings.model_fields.items():
        variable = (field.validation_alias or prefix + name).upper()
        yield variable
        if get_origin(field.annotation) is Literal:
            yield from (f"{variable}={value}" for value in get_args(field.annotation))


def list_feature_names():
    yield from (f"feature {name}" for name in feature_names.FIXED_FEATURES)
    yield from (f"seed set {name}" for name in feature_names.SEED_SETS)
    yield from (f"metapath relation {name}" for name in feature_names.METAPATH_RELATIONS)


def list_redis_names():
    for text in list_string_literals(ast.parse(inspect.getsource(keys))):
        is_pattern = any(character in text for character in "\\|(")
        if ":" in text and text != "*:*" and not is_pattern:
            yield f"key {text}"
    yield f"stream field {STREAM_PAYLOAD_FIELD.decode()}"
    yield from (f"job type {job_type.value}" for job_type in JobType)
    yield from (f"field {keys.VERSIONS} {name}" for name in inspect.signature(Versions).parameters)


def list_hash_literals():
    """Yield the string literals that are passed to the two general hash functions."""
    labels = {hash_to_key.__name__: "blake2b", hash_facet.__name__: "crc32"}
    paths = [path for directory in SOURCE_DIRECTORIES for path in directory.rglob("*.py")]
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and (label := labels.get(getattr(node.func, "id", ""))):
                for argument in node.args:
                    if isinstance(argument, ast.Constant | ast.JoinedStr):
                        yield from (f"{label} {text}" for text in list_string_literals(argument))


def list_hashes():
    """Yield stored hashes of fixed inputs, which also pin the algorithms and the input order."""
    orcid = "0000-0002-1825-0097"
    record = Record(
        source="a",
        id="p1",
        title="Tidal mixing warms coral lagoons",
        authors=[Author(id="x1", name="Jane Doe", orcid=orcid)],
        venue="Reef Letters 2024",
        type="article",
        language="en",
        keywords=["sea level"],
    )
    match_features = MatchFeatures(record)
    hashes = {
        "work a/p1": [compute_work_key("a", "p1")],
        "work 10.1000/xyz": [compute_work_key("a", "10.1000/xyz")],
        "person a/x1": [compute_person_key("a", "x1")],
        f"person {orcid}": [compute_person_key("a", orcid)],
        "subscription a/x1": [compute_user_key("a", "x1")],
        f"subscription a/{orcid}": [compute_user_key("a", orcid)],
        "tag gene/BRCA1": [compute_tag_key("gene", "BRCA1")],
        "harvester arxiv": [compute_harvester_key("arxiv")],
        "name block Jane Doe": [compute_name_blocking_key(normalize_name("Jane Doe"))],
        "co-author Jane Doe": [hash_author_name(normalize_name("Jane Doe"))],
        "word lagoons": [hash_word("lagoons")],
        "word pair coral lagoons": [hash_bigram(hash_word("coral"), hash_word("lagoons"))],
        "reference text": [hash_normalized_text("Doe J. Tidal mixing warms coral lagoons. 2024")],
        "record blocking key": match_features.blocking_keys,
        "record tombstone": [match_features.tombstone_fingerprint.decode()],
        "record facet": extract_facets([record]),
    }
    for label, values in hashes.items():
        yield from (f"{label} = {value}" for value in values)


def list_string_literals(node):
    """Skip docstrings, and replace each interpolated value of an f-string with `*`."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.Constant(value=bytes(data)):
            yield data.decode()
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "*" for part in parts)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from list_string_literals(child)
