"""Where a length or a selector is."""

from collections.abc import Iterator
from dataclasses import dataclass


class FieldPathScope:
    PACKET_CONTEXT = 0
    EVENT_COMMON_CONTEXT = 1
    EVENT_SPECIFIC_CONTEXT = 2
    EVENT_PAYLOAD = 3


class _FieldPathItem:
    pass


@dataclass
class _IndexFieldPathItem(_FieldPathItem):
    index: int


class _CurrentArrayElementFieldPathItem(_FieldPathItem):
    pass


class _CurrentOptionContentFieldPathItem(_FieldPathItem):
    pass


@dataclass
class _FieldPathConst:
    root_scope: int
    _items: list[_FieldPathItem]

    def __iter__(self) -> Iterator[_FieldPathItem]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
