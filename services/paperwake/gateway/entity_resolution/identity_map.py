"""A per-transaction cache of stored values that tracks changes."""

from collections.abc import Callable, Iterable, Mapping

from paperwake.proto.v1.registry_pb2 import BlockingIndex, Person, WorkCluster

type BatchLoader[Value] = Callable[[set[int]], Mapping[int, Value]]


class IdentityMap[Value: (WorkCluster, Person, BlockingIndex)]:
    """A key with no stored value maps to an empty one. `prefetch_keys` only saves round trips."""

    def __init__(
        self, value_type: type[Value], load_batch: BatchLoader[Value] = lambda _: {}
    ) -> None:
        self._value_type: type[Value] = value_type
        self._load_batch: BatchLoader[Value] = load_batch
        self._values: dict[int, Value] = {}
        self.dirty_values: dict[int, Value] = {}

    def prefetch_keys(self, keys: Iterable[int]) -> None:
        if missing_keys := {key for key in keys if key not in self._values}:
            loaded_values = self._load_batch(missing_keys)
            self._values |= {
                key: loaded_values.get(key) or self._value_type() for key in missing_keys
            }

    def __getitem__(self, key: int) -> Value:
        try:
            return self._values[key]
        except KeyError:
            self.prefetch_keys([key])
        return self._values[key]

    def __setitem__(self, key: int, value: Value) -> None:
        self._values[key] = self.dirty_values[key] = value

    def get_for_update(self, key: int) -> Value:
        value = self.dirty_values[key] = self[key]
        return value


def resolve_key[Entity: (WorkCluster, Person)](identity_map: IdentityMap[Entity], key: int) -> int:
    """Return the canonical key of the work or person that `key` identifies."""
    return identity_map[key].canonical_key or key


def prefetch_canonical_values[Entity: (WorkCluster, Person)](
    identity_map: IdentityMap[Entity], keys: Iterable[int]
) -> None:
    identity_map.prefetch_keys(requested_keys := list(keys))
    identity_map.prefetch_keys(resolve_key(identity_map, key) for key in requested_keys)
