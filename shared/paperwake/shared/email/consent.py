"""Whether a subscription may be mailed. Consent belongs to the address, not to a subscription."""

import hashlib

from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_ACTIVE,
    STANDING_SUSPENDED,
    STANDING_UNSUBSCRIBED,
    Consent,
    Subscriber,
    SubscriberStatus,
)


def hash_address(address: str, hash_key: bytes) -> int:
    """Return the address key: a 63-bit keyed hash of `address`, in any letter case."""
    digest = hashlib.blake2b(address.casefold().encode(), key=hash_key, digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1 or 1


def get_address_status(subscriber_key: int, consent: Consent) -> SubscriberStatus.ValueType:
    """Return the status that `consent` alone implies. Only the address's owner can reset it."""
    if consent.unsubscribed and subscriber_key not in consent.resumed_subscribers:
        return STANDING_UNSUBSCRIBED
    return STANDING_SUSPENDED if consent.bounced else STANDING_ACTIVE


def get_subscriber_status(subscriber: Subscriber, consent: Consent) -> SubscriberStatus.ValueType:
    if subscriber.opted_out:
        return STANDING_UNSUBSCRIBED
    return get_address_status(subscriber.key, consent)


def apply_consent(
    subscriber: Subscriber, previous: Subscriber, consent: Consent, now: float
) -> None:
    """Derive `subscriber.standing` in place. `previous` is the stored row, or an empty one."""
    if subscriber.address_key != previous.address_key:
        subscriber.opted_out |= subscriber.source in consent.opted_out_sources
    subscriber.standing = get_subscriber_status(subscriber, consent)
    was_active = bool(previous.revision) and previous.standing == STANDING_ACTIVE
    if not subscriber.since or (subscriber.standing == STANDING_ACTIVE and not was_active):
        subscriber.since = now  # papers that arrived while email was disabled cause no alerts
