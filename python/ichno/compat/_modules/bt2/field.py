"""Fields, which act as the values that they hold."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ichno import _native
from ichno._native import _plain


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self._value, *map(_plain, others))


def _reflect(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda self, other: function(_plain(other), self._value)


def _acts_as_value(*, unary: Sequence[Any] = (), binary: Sequence[Any] = ()) -> Any:
    """Gives a class the special method of each function, and for `binary` its reflection too."""

    def decorate(cls: type) -> type:
        for function in [*unary, *binary]:
            name = function.__name__.strip("_")
            setattr(cls, f"__{name}__", _forward(function))
            if function in binary:
                setattr(cls, f"__r{name}__", _reflect(function))
        return cls

    return decorate


def _native_class(cls: type) -> type:
    """Gives the methods of `cls` to the native class of the same name, which takes its place."""
    native: type = getattr(_native, cls.__name__)
    for name, value in vars(cls).items():
        if name not in ("__dict__", "__weakref__"):
            setattr(native, name, value)
    return native


@_native_class
class _FieldConst:
    _value: Any
    cls: Any

    def __repr__(self) -> str:
        return repr(self._value)

    def __eq__(self, other: object) -> bool:
        return bool(self._value == _plain(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._value)


class _BitArrayFieldConst(_FieldConst):
    __slots__ = ()

    @property
    def value_as_integer(self) -> int:
        return int(self._value)

    def __len__(self) -> int:
        return int(self.cls.length)


@_acts_as_value(
    unary=[abs, round, complex, math.ceil, math.floor, math.trunc, operator.neg, operator.pos],
    binary=[divmod, pow],
)
@_native_class
class _NumericFieldConst(_FieldConst):
    def __format__(self, specification: str) -> str:
        return format(self._value, specification) if specification else str(self)

    @property
    def real(self) -> Any:
        return +self._value

    imag = 0

    def conjugate(self) -> Any:
        return self.real


@_acts_as_value(unary=[operator.invert])
@_native_class
class _IntegralFieldConst(_NumericFieldConst):
    numerator = _NumericFieldConst.real
    denominator = 1


class _BoolFieldConst(_IntegralFieldConst):
    __slots__ = ()


@_native_class
class _IntegerFieldConst(_IntegralFieldConst):
    pass


@_native_class
class _UnsignedIntegerFieldConst(_IntegerFieldConst):
    pass


@_native_class
class _SignedIntegerFieldConst(_IntegerFieldConst):
    pass


class _EnumerationFieldConst(_IntegerFieldConst):
    __slots__ = ()

    @property
    def labels(self) -> list[str]:
        return [mapping.label for mapping in self.cls.mappings_for_value(self._value)]

    def __repr__(self) -> str:
        return f"{self._value} ({', '.join(self.labels)})"


class _UnsignedEnumerationFieldConst(_EnumerationFieldConst, _UnsignedIntegerFieldConst):
    __slots__ = ()


class _SignedEnumerationFieldConst(_EnumerationFieldConst, _SignedIntegerFieldConst):
    __slots__ = ()


@_native_class
class _RealFieldConst(_NumericFieldConst):
    pass


@_native_class
class _SinglePrecisionRealFieldConst(_RealFieldConst):
    pass


@_native_class
class _DoublePrecisionRealFieldConst(_RealFieldConst):
    pass


@_acts_as_value(unary=[operator.getitem])
@_native_class
class _StringFieldConst(_FieldConst):
    def __len__(self) -> int:
        return len(self._value.encode())


@_native_class
class _ContainerFieldConst(_FieldConst):
    __hash__ = None  # type: ignore[assignment]


@_native_class
class _StructureFieldConst(_ContainerFieldConst):
    def member_at_index(self: Any, index: int) -> Any:
        return self[list(self)[index]]

    def __repr__(self: Any) -> str:
        return repr(dict(self))

    def __eq__(self: Any, other: object) -> bool:
        other = _plain(other)
        return isinstance(other, Mapping) and dict(self) == dict(other)


@_native_class
class _ArrayFieldConst(_ContainerFieldConst):
    _value: tuple[Any, ...]
    index = Sequence.index
    count = Sequence.count
    __reversed__ = Sequence.__reversed__

    @property
    def length(self) -> int:
        return len(self._value)

    def __repr__(self) -> str:
        return repr(list(self._value))

    def __eq__(self, other: object) -> bool:
        other = _plain(other)
        return isinstance(other, Sequence) and self._value == tuple(other)


@_native_class
class _StaticArrayFieldConst(_ArrayFieldConst):
    pass


@_native_class
class _DynamicArrayFieldConst(_ArrayFieldConst):
    pass


class _Wrapper(_FieldConst):
    """Prints and compares as the field inside it."""

    __slots__ = ()

    @property
    def _content(self) -> Any:
        return self._value

    def __str__(self) -> str:
        return str(self._content)

    def __repr__(self) -> str:
        return repr(self._content)

    def __eq__(self, other: object) -> bool:
        return bool(self._content == other)


class _OptionFieldConst(_Wrapper):
    __slots__ = ()
    field = _Wrapper._content

    @property
    def has_field(self) -> bool:
        return self._value is not None

    def __bool__(self) -> bool:
        return self.has_field


class _VariantFieldConst(_Wrapper, _ContainerFieldConst):
    __slots__ = ()

    @property
    def selected_option_index(self) -> int:
        return int(self._value[0])

    @property
    def _content(self) -> Any:
        return self._value[1]

    selected_option = _content


numbers.Integral.register(_IntegralFieldConst)
numbers.Real.register(_RealFieldConst)
Mapping.register(_StructureFieldConst)
Sequence.register(_ArrayFieldConst)
