"""The ranges of enumerations, variants and options."""

from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet

from ._table import Described


class _IntegerRangeConst:
    def __init__(self, lower: int, upper: int | None = None) -> None:
        self.lower = lower
        self.upper = lower if upper is None else upper

    def contains(self, value: int) -> bool:
        return self.lower <= value <= self.upper

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _IntegerRangeConst):
            return False
        return (self.lower, self.upper) == (other.lower, other.upper)

    def __hash__(self) -> int:
        return hash((self.lower, self.upper))


class _SignedIntegerRangeConst(_IntegerRangeConst):
    pass


class _UnsignedIntegerRangeConst(_IntegerRangeConst):
    pass


class SignedIntegerRange(_SignedIntegerRangeConst):
    pass


class UnsignedIntegerRange(_UnsignedIntegerRangeConst):
    pass


class _IntegerRangeSetConst(Described, AbstractSet[_IntegerRangeConst]):
    _range: type[_IntegerRangeConst] = _IntegerRangeConst

    def __init__(self, ranges: Iterable[_IntegerRangeConst | Sequence[int] | int] = ()) -> None:
        self._ranges: list[_IntegerRangeConst] = []
        for bounds in ranges:
            if isinstance(bounds, _IntegerRangeConst):
                self._ranges.append(bounds)
            else:
                self._ranges.append(self._range(*[bounds] if isinstance(bounds, int) else bounds))

    def __contains__(self, other: object) -> bool:
        return other in self._ranges

    def __iter__(self) -> Iterator[_IntegerRangeConst]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def contains_value(self, value: int) -> bool:
        return any(bounds.contains(value) for bounds in self._ranges)


class _SignedIntegerRangeSetConst(_IntegerRangeSetConst):
    _range = _SignedIntegerRangeConst


class _UnsignedIntegerRangeSetConst(_IntegerRangeSetConst):
    _range = _UnsignedIntegerRangeConst


class SignedIntegerRangeSet(_SignedIntegerRangeSetConst):
    pass


class UnsignedIntegerRangeSet(_UnsignedIntegerRangeSetConst):
    pass
