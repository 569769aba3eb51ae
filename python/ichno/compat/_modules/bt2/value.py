"""Values, as in a trace's environment and in a component's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any


class _IntegerValueConst(int):
    pass


class _SignedIntegerValueConst(_IntegerValueConst):
    pass


class _UnsignedIntegerValueConst(_IntegerValueConst):
    pass


class _BoolValueConst(int):
    def __repr__(self) -> str:
        return repr(bool(self))


class _RealValueConst(float):
    pass


class _StringValueConst(str):
    pass


class _ArrayValueConst(list[Any]):
    pass


class _MapValueConst(dict[str, Any]):
    pass


class SignedIntegerValue(_SignedIntegerValueConst):
    pass


class UnsignedIntegerValue(_UnsignedIntegerValueConst):
    pass


class BoolValue(_BoolValueConst):
    pass


class RealValue(_RealValueConst):
    pass


class StringValue(_StringValueConst):
    pass


class ArrayValue(_ArrayValueConst):
    pass


class MapValue(_MapValueConst):
    pass


def create_value(value: Any) -> Any:
    if value is None:
        return None
    scalars = [(bool, BoolValue), (int, SignedIntegerValue), (float, RealValue), (str, StringValue)]
    for plain, own in scalars:
        if isinstance(value, plain):
            return own(value)
    if isinstance(value, Mapping):
        return MapValue({key: create_value(member) for key, member in value.items()})
    if isinstance(value, Sequence):
        return ArrayValue(map(create_value, value))
    raise TypeError(f"no value can hold a {type(value).__name__}")
