"""Keys: 63-bit hashes of identifiers, which every process computes without coordination."""

import hashlib
import re
from functools import lru_cache

from paperwake.proto.v1.catalogue_pb2 import Author
from paperwake.shared.records.identifiers import parse_public_id, parse_public_person_id

DEFAULT_SOURCE = "default"
PORTAL_SOURCE = "portal"  # the source of self-registered users, so that no platform sees them
SOURCE_NAME_PATTERN = r"[a-z0-9][a-z0-9._-]{0,63}"
PUBLIC_SOURCE = ""  # the source of a globally unique id
SYNTHETIC_ID_PREFIX = "~"  # starts the id of an author who is known only by name

_PLACEHOLDER_ORCID = "0000-0000-0000-0000"
_SYNTHETIC_ID_PATTERN = re.compile(r"~[^\sA-Z_]*(?<!\w)\d+")
QUALIFIED_ID_PATTERN = re.compile(rf"@({SOURCE_NAME_PATTERN})/(.+)")


def hash_to_key(*parts: str) -> int:
    digest = hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1 or 1  # 0 is reserved for "no key"


@lru_cache(maxsize=2**16)
def compute_work_key(source: str, identifier: str) -> int:
    public_id = parse_public_id(identifier)
    if public_id:
        return hash_to_key("work", PUBLIC_SOURCE, public_id)
    return hash_to_key("work", *_split_qualified_id(source, identifier))


def normalize_person_id(source: str, identifier: str) -> tuple[str, str]:
    """Return the source that owns an author's `identifier`, and the id's canonical form."""
    if _SYNTHETIC_ID_PATTERN.fullmatch(identifier):
        return PUBLIC_SOURCE, identifier
    public_id = parse_public_person_id(identifier)
    return (PUBLIC_SOURCE, public_id) if public_id else _split_qualified_id(source, identifier)


def get_normalized_author_ids(source: str, author: Author) -> tuple[tuple[str, str], ...]:
    return _normalize_person_ids(source, author.id, author.orcid)


@lru_cache(maxsize=2**14)
def _normalize_person_ids(source: str, *identifiers: str) -> tuple[tuple[str, str], ...]:
    present_ids = (
        identifier for identifier in identifiers if identifier not in ("", _PLACEHOLDER_ORCID)
    )
    return tuple(
        dict.fromkeys(normalize_person_id(source, identifier) for identifier in present_ids)
    )


def get_id_namespace(source: str, identifier: str) -> str:
    """Return the namespace of a (`source`, `identifier`) pair from `normalize_person_id`.

    One source may relay the ids of several databases, which their prefixes distinguish.
    """
    prefix = identifier.partition(":")[0] if ":" in identifier else ""
    if source:
        return f"{source}/{prefix}"
    if identifier.startswith(SYNTHETIC_ID_PREFIX):
        return SYNTHETIC_ID_PREFIX
    return prefix or "orcid"


@lru_cache(maxsize=2**16)
def compute_person_key(source: str, identifier: str) -> int:
    return hash_to_key("person", *normalize_person_id(source, identifier))


def compute_user_key(source: str, identifier: str) -> int:
    """Return the key of a subscriber of `source`.

    If `identifier` is an author id that belongs to `source`, this equals the person key.
    """
    owner_source, normalized_id = normalize_person_id(source, identifier)
    return hash_to_key("person", source, qualify_id(owner_source, normalized_id, source))


def qualify_id(source: str, identifier: str, client_source: str) -> str:
    """Return `identifier` as `client_source` must write it: `@source/id` if another owns it."""
    return identifier if source in (PUBLIC_SOURCE, client_source) else f"@{source}/{identifier}"


def _split_qualified_id(source: str, identifier: str) -> tuple[str, str]:
    match = QUALIFIED_ID_PATTERN.fullmatch(identifier)
    return (match[1], match[2]) if match else (source, identifier)


def normalize_entity_type(text: str) -> str:
    """Map both "MeSH major" and "mesh_major" to the latter. Metapaths allow no spaces."""
    return "_".join(re.findall(r"\w+", text.casefold()))


def compute_tag_key(tag_type: str, name: str) -> int:
    return hash_to_key("tag", tag_type, name.casefold())
