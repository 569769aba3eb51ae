"""The base of every description that is also a mapping."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Described:
    user_attributes: Mapping[str, object] = MappingProxyType({})

    @property
    def addr(self) -> int:
        return id(self)


class Table(Described, Mapping[K, V]):
    _entries: dict[K, V]

    def __getitem__(self, key: K) -> V:
        return self._entries[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)
