"""The ranges of enumerations, variants and options."""

from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass


@dataclass(frozen=True)
class _IntegerRangeConst:
    lower: int
    upper: int

    def contains(self, value: int) -> bool:
        return self.lower <= value <= self.upper


class _IntegerRangeSetConst(AbstractSet[_IntegerRangeConst]):
    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._ranges = [_IntegerRangeConst(*bounds) for bounds in ranges]

    def __contains__(self, other: object) -> bool:
        return other in self._ranges

    def __iter__(self) -> Iterator[_IntegerRangeConst]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def contains_value(self, value: int) -> bool:
        return any(bounds.contains(value) for bounds in self._ranges)
