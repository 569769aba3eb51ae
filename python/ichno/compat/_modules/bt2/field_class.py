"""Descriptions of fields. `_describe.py` fills them in."""

from __future__ import annotations

from dataclasses import dataclass

from ._table import Described, Table
from .field_path import _FieldPathConst
from .integer_range_set import _IntegerRangeSetConst


class IntegerDisplayBase:
    BINARY = 2
    OCTAL = 8
    DECIMAL = 10
    HEXADECIMAL = 16


class _FieldClassConst(Described):
    def __init__(self, **properties: object) -> None:
        vars(self).update(properties)


class _BoolFieldClassConst(_FieldClassConst):
    pass


class _BitArrayFieldClassConst(_FieldClassConst):
    length: int


class _IntegerFieldClassConst(_FieldClassConst):
    field_value_range: int
    preferred_display_base: int


class _UnsignedIntegerFieldClassConst(_IntegerFieldClassConst):
    pass


class _SignedIntegerFieldClassConst(_IntegerFieldClassConst):
    pass


@dataclass
class _EnumerationFieldClassMapping:
    label: str
    ranges: _IntegerRangeSetConst


class _EnumerationFieldClassConst(
    _IntegerFieldClassConst, Table[str, _EnumerationFieldClassMapping]
):
    def mappings_for_value(self, value: int) -> list[_EnumerationFieldClassMapping]:
        return [entry for entry in self._entries.values() if entry.ranges.contains_value(value)]


class _UnsignedEnumerationFieldClassConst(
    _EnumerationFieldClassConst, _UnsignedIntegerFieldClassConst
):
    pass


class _SignedEnumerationFieldClassConst(_EnumerationFieldClassConst, _SignedIntegerFieldClassConst):
    pass


class _RealFieldClassConst(_FieldClassConst):
    pass


class _SinglePrecisionRealFieldClassConst(_RealFieldClassConst):
    pass


class _DoublePrecisionRealFieldClassConst(_RealFieldClassConst):
    pass


class _StringFieldClassConst(_FieldClassConst):
    pass


@dataclass
class _StructureFieldClassMemberConst(Described):
    name: str
    field_class: _FieldClassConst


class _StructureFieldClassConst(_FieldClassConst, Table[str, _StructureFieldClassMemberConst]):
    def member_at_index(self, index: int) -> _StructureFieldClassMemberConst:
        return list(self._entries.values())[index]


class _ArrayFieldClassConst(_FieldClassConst):
    element_field_class: _FieldClassConst


class _StaticArrayFieldClassConst(_ArrayFieldClassConst):
    length: int


class _DynamicArrayFieldClassConst(_ArrayFieldClassConst):
    pass


class _DynamicArrayWithLengthFieldFieldClassConst(_DynamicArrayFieldClassConst):
    length_field_path: _FieldPathConst


class _OptionFieldClassConst(_FieldClassConst):
    field_class: _FieldClassConst


class _OptionWithSelectorFieldClassConst(_OptionFieldClassConst):
    selector_field_path: _FieldPathConst


class _OptionWithBoolSelectorFieldClassConst(_OptionWithSelectorFieldClassConst):
    selector_is_reversed = False


class _OptionWithIntegerSelectorFieldClassConst(_OptionWithSelectorFieldClassConst):
    ranges: _IntegerRangeSetConst


class _OptionWithUnsignedIntegerSelectorFieldClassConst(_OptionWithIntegerSelectorFieldClassConst):
    pass


class _OptionWithSignedIntegerSelectorFieldClassConst(_OptionWithIntegerSelectorFieldClassConst):
    pass


@dataclass
class _VariantFieldClassOptionConst(Described):
    name: str
    field_class: _FieldClassConst
    ranges: _IntegerRangeSetConst


class _VariantFieldClassConst(_FieldClassConst, Table[str, _VariantFieldClassOptionConst]):
    _options: list[_VariantFieldClassOptionConst]

    def option_at_index(self, index: int) -> _VariantFieldClassOptionConst:
        return self._options[index]


class _VariantFieldClassWithoutSelectorConst(_VariantFieldClassConst):
    pass


class _VariantFieldClassWithIntegerSelectorConst(_VariantFieldClassConst):
    selector_field_path: _FieldPathConst


class _VariantFieldClassWithUnsignedIntegerSelectorConst(
    _VariantFieldClassWithIntegerSelectorConst
):
    pass


class _VariantFieldClassWithSignedIntegerSelectorConst(_VariantFieldClassWithIntegerSelectorConst):
    pass
