"""Signed URLs and session tokens, and the URLs of papers' landing pages.

A token is valid for one purpose, and becomes invalid when the subscriber's address changes.
"""

from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from itsdangerous import BadData, URLSafeSerializer

from paperwake.proto.v1.catalogue_pb2 import Record, Subscriber
from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.records.identifiers import parse_doi
from paperwake.shared.records.work_clusters import get_public_ids

_RESOLVER_URLS = {
    "doi": "https://doi.org/",
    "arxiv": "https://arxiv.org/abs/",
    "pmid": "https://pubmed.ncbi.nlm.nih.gov/",
    "openalex": "https://openalex.org/",
}

SignaturePurpose = Literal["atom", "rate", "unsubscribe", "session"]


class UrlSigner:
    def __init__(self, public_url: str, secret: str, former_secret: str = "") -> None:
        self.base_url = public_url.rstrip("/")
        self._signer = URLSafeSerializer(secret)
        # Unsubscribe links that were sent before the secret was rotated must keep working.
        self._unsubscribe_signer = URLSafeSerializer(list(filter(None, [former_secret, secret])))

    def create_token(
        self, purpose: SignaturePurpose, subscriber: Subscriber, payload: str = ""
    ) -> str:
        return self._signer.dumps(
            [subscriber.key, _compute_fingerprint(purpose, subscriber), payload], salt=purpose
        )

    def create_url(
        self, purpose: SignaturePurpose, subscriber: Subscriber, payload: str = ""
    ) -> str:
        return f"{self.base_url}/{purpose}/{self.create_token(purpose, subscriber, payload)}"

    def decode_token(self, purpose: SignaturePurpose, token: str) -> TokenClaims | None:
        """Return the claims of `token`, or None if its signature is invalid.

        The caller must also check `TokenClaims.is_valid_for`.
        """
        try:
            signer = self._unsubscribe_signer if purpose == "unsubscribe" else self._signer
            return TokenClaims(purpose, *signer.loads(token, salt=purpose))
        except BadData:
            return None


class TokenClaims(NamedTuple):
    purpose: SignaturePurpose
    subscriber_key: int
    fingerprint: int
    payload: str

    def is_valid_for(self, subscriber: Subscriber) -> bool:
        return self.fingerprint == _compute_fingerprint(self.purpose, subscriber)


def get_landing_page_url(record: Record) -> str:
    """Return the URL at which to read `record`. `record.url` is used only if it is HTTP(S)."""
    try:
        if urlsplit(record.url).scheme in ("http", "https"):
            return quote(record.url, safe="%/:?#@!$&()*+,;=~[]")
    except ValueError:
        pass
    identifier = min(get_public_ids(record), default="")  # a DOI, if there is one
    if parse_doi(identifier):
        return _RESOLVER_URLS["doi"] + quote(identifier)
    namespace, _, local_id = identifier.partition(":")
    return _RESOLVER_URLS.get(namespace, "") + quote(local_id)


def _compute_fingerprint(purpose: SignaturePurpose, subscriber: Subscriber) -> int:
    """Return a 32-bit hash of the address and the salt for `purpose`.

    Links in email have no salt, since unsubscribing must work for as long as the address gets
    email.
    """
    salts = {"session": subscriber.salt, "atom": subscriber.feed_salt}
    return hash_to_key(subscriber.email.casefold(), str(salts.get(purpose))) % 2**32
