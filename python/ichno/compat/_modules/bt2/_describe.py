"""From CTF 2's description of a field class to bt2's, and to the shape that its fields take."""

from __future__ import annotations

from typing import Any

from ichno._native import Shape

from . import field, field_class, field_path
from .integer_range_set import (
    _IntegerRangeSetConst,
    _SignedIntegerRangeSetConst,
    _UnsignedIntegerRangeSetConst,
)

Json = dict[str, Any]

# In the order of FieldPathScope.
SCOPES = [
    "packet-context",
    "event-record-common-context",
    "event-record-specific-context",
    "event-record-payload",
]
BYTE = {"type": "fixed-length-unsigned-integer", "length": 8}


def shown(structure: Json) -> list[tuple[int, Json]]:
    """A structure's members with their indexes, without the format's own bookkeeping."""
    members = enumerate(structure["member-classes"])
    return [(index, member) for index, member in members if "roles" not in member["field-class"]]


class Roots:
    """The scopes of a stream or event class, which lengths and selectors refer to."""

    def __init__(self, *fragments: Json) -> None:
        merged = {key: value for fragment in fragments for key, value in fragment.items()}
        merged = {key.removeprefix("event-record-"): value for key, value in merged.items()}
        self._roots = {
            s: merged.get(f"{s.removeprefix('event-record-')}-field-class") for s in SCOPES
        }

    def shape(self, scope: int) -> Shape | None:
        root = self._roots[SCOPES[scope]]
        is_bookkeeping = root and scope == 0 and not shown(root)
        return self._shape(root) if root and not is_bookkeeping else None

    def _shape(self, json: Json) -> Shape:
        kind: str = json["type"]
        if kind.endswith("integer"):
            sign = "Unsigned" if "unsigned" in kind else "Signed"
            mappings = {
                label: field_class._EnumerationFieldClassMapping(label, _ranges(ranges, json))
                for label, ranges in json.get("mappings", {}).items()
            }
            return _make(
                sign + ("Enumeration" if "mappings" in json else "Integer"),
                field_value_range=json.get("length", 64),
                preferred_display_base=json.get("preferred-display-base", 10),
                _entries=mappings,
            )
        if kind.endswith("number"):
            return _make("SinglePrecisionReal" if json["length"] <= 32 else "DoublePrecisionReal")
        if kind.endswith("string"):
            return _make("String")
        if kind.endswith("boolean"):
            return _make("Bool")
        if kind.startswith("fixed-length"):
            return _make("BitArray", length=json["length"])
        if kind == "optional":
            return self._option(json)
        return {"structure": self._structure, "variant": self._variant}.get(kind, self._array)(json)

    def _structure(self, json: Json) -> Shape:
        children = [self._shape(member["field-class"]) for member in json["member-classes"]]
        indexes = {member["name"]: index for index, member in shown(json)}
        entries = {
            name: field_class._StructureFieldClassMemberConst(name, children[index].cls)
            for name, index in indexes.items()
        }
        cls = field_class._StructureFieldClassConst(_entries=entries)
        return Shape(cls, field._StructureFieldConst, children, indexes)

    def _array(self, json: Json) -> Shape:
        element = self._shape(json.get("element-field-class", BYTE))
        if "length" in json:
            return _make(
                "StaticArray", [element], element_field_class=element.cls, length=json["length"]
            )
        found = self._find(json["length-field-location"])
        cls = field_class._DynamicArrayFieldClassConst(element_field_class=element.cls)
        if found:
            cls = field_class._DynamicArrayWithLengthFieldFieldClassConst(
                **vars(cls), length_field_path=found[0]
            )
        return Shape(cls, field._DynamicArrayFieldConst, [element], {})

    def _option(self, json: Json) -> Shape:
        content = self._shape(json["field-class"])
        path, selector = self._find(json["selector-field-location"]) or (None, None)
        cls = field_class._OptionFieldClassConst(field_class=content.cls)
        if selector and "selector-field-ranges" in json:
            sign = "Unsigned" if "unsigned" in selector["type"] else "Signed"
            kind = getattr(field_class, f"_OptionWith{sign}IntegerSelectorFieldClassConst")
            ranges = _ranges(json["selector-field-ranges"], selector)
            cls = kind(**vars(cls), selector_field_path=path, ranges=ranges)
        elif selector:
            kind = field_class._OptionWithBoolSelectorFieldClassConst
            cls = kind(**vars(cls), selector_field_path=path)
        return Shape(cls, field._OptionFieldConst, [content], {})

    def _variant(self, json: Json) -> Shape:
        children = [self._shape(option["field-class"]) for option in json["options"]]
        path, selector = self._find(json["selector-field-location"]) or (None, None)
        options = [
            field_class._VariantFieldClassOptionConst(
                option["name"], child.cls, _ranges(option["selector-field-ranges"], selector)
            )
            for option, child in zip(json["options"], children, strict=True)
        ]
        kind: type[field_class._VariantFieldClassConst]
        if selector is None:
            kind = field_class._VariantFieldClassWithoutSelectorConst
        elif "unsigned" in selector["type"]:
            kind = field_class._VariantFieldClassWithUnsignedIntegerSelectorConst
        else:
            kind = field_class._VariantFieldClassWithSignedIntegerSelectorConst
        entries = {option.name: option for option in options}
        cls = kind(_entries=entries, _options=options, selector_field_path=path)
        return Shape(cls, field._VariantFieldConst, children, {})

    def _find(self, location: Json) -> tuple[field_path._FieldPathConst, Json] | None:
        """None where the field is in a scope that bt2 does not show."""
        root = self._roots.get(location["origin"])
        found = _descend(root, location["path"]) if root else None
        return found and (
            field_path._FieldPathConst(SCOPES.index(location["origin"]), found[0]),
            found[1],
        )


def _ranges(ranges: list[list[int]], integer: Json | None) -> _IntegerRangeSetConst:
    is_signed = integer and "-signed-" in integer["type"]
    return (_SignedIntegerRangeSetConst if is_signed else _UnsignedIntegerRangeSetConst)(ranges)


def _descend(json: Json, names: list[str]) -> tuple[list[field_path._FieldPathItem], Json] | None:
    ways: list[tuple[field_path._FieldPathItem, Json]] = []
    if not names:
        return [], json
    if json["type"] == "structure":
        members = enumerate(member for _, member in shown(json))
        ways = [
            (field_path._IndexFieldPathItem(n), m["field-class"])
            for n, m in members
            if m["name"] == names[0]
        ]
        names = names[1:]
    elif json["type"] == "variant":
        ways = [
            (field_path._IndexFieldPathItem(n), o["field-class"])
            for n, o in enumerate(json["options"])
        ]
    elif json["type"] == "optional":
        ways = [(field_path._CurrentOptionContentFieldPathItem(), json["field-class"])]
    elif "element-field-class" in json:
        ways = [(field_path._CurrentArrayElementFieldPathItem(), json["element-field-class"])]
    for item, inner in ways:
        if found := _descend(inner, names):
            return [item, *found[0]], found[1]
    return None


def _make(name: str, children: list[Shape] | None = None, **properties: object) -> Shape:
    cls = getattr(field_class, f"_{name}FieldClassConst")(**properties)
    return Shape(cls, getattr(field, f"_{name}FieldConst"), children or [], {})
