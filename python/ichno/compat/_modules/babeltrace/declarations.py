"""What a trace's metadata declares, from its description in CTF 2's language."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def _name_in(cls: type, value: int, otherwise: str) -> str:
    names = (name for name, own in vars(cls).items() if name.isupper() and own == value)
    return next(names, otherwise)


class CTFScope:
    TRACE_PACKET_HEADER = 0
    STREAM_PACKET_CONTEXT = 1
    STREAM_EVENT_HEADER = 2
    STREAM_EVENT_CONTEXT = 3
    EVENT_CONTEXT = 4
    EVENT_FIELDS = 5

    @staticmethod
    def scope_name(scope: int) -> str:
        return _name_in(CTFScope, scope, "UNKNOWN_SCOPE")


class CTFTypeId:
    UNKNOWN, INTEGER, FLOAT, ENUM, STRING, STRUCT = range(6)
    UNTAGGED_VARIANT, VARIANT, ARRAY, SEQUENCE, NR_CTF_TYPES = range(6, 11)

    @staticmethod
    def type_name(id: int) -> str:
        return _name_in(CTFTypeId, id, "UNKNOWN_TYPE")


class CTFStringEncoding:
    NONE, UTF8, ASCII, UNKNOWN = range(4)


class ByteOrder:
    BYTE_ORDER_NATIVE, BYTE_ORDER_LITTLE_ENDIAN, BYTE_ORDER_BIG_ENDIAN = range(3)
    BYTE_ORDER_NETWORK, BYTE_ORDER_UNKNOWN = range(3, 5)


class ClockType:
    CLOCK_CYCLES, CLOCK_REAL = range(2)


class FieldDeclaration:
    type = CTFTypeId.UNKNOWN

    def __init__(self, description: Json, name: str, scope: int) -> None:
        self._json = description
        self._name = name
        self._scope = scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def scope(self) -> int:
        return self._scope

    def __repr__(self) -> str:
        return f"({CTFScope.scope_name(self.scope)}) {CTFTypeId.type_name(self.type)} {self.name}"


class IntegerFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.INTEGER

    @property
    def signedness(self) -> int:
        return int("-signed-" in self._json["type"])

    @property
    def base(self) -> int:
        return int(self._json.get("preferred-display-base", 10))

    @property
    def byte_order(self) -> int:
        if self._json.get("byte-order") == "big-endian":
            return ByteOrder.BYTE_ORDER_BIG_ENDIAN
        return ByteOrder.BYTE_ORDER_LITTLE_ENDIAN

    @property
    def length(self) -> int:
        return int(self._json.get("length", 64))

    @property
    def encoding(self) -> int:
        return CTFStringEncoding.UTF8 if "encoding" in self._json else CTFStringEncoding.NONE


class SequenceFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.SEQUENCE

    @property
    def element_declaration(self) -> FieldDeclaration:
        return _element(self)


class ArrayFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.ARRAY

    @property
    def length(self) -> int:
        return int(self._json["length"])

    @property
    def element_declaration(self) -> FieldDeclaration:
        return _element(self)


class EnumerationFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.ENUM


class FloatFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.FLOAT


class StringFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.STRING


class StructureFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.STRUCT


class VariantFieldDeclaration(FieldDeclaration):
    type = CTFTypeId.VARIANT


def _element(outer: FieldDeclaration) -> FieldDeclaration:
    """CTF 1 has text and blobs of a given length as arrays of bytes."""
    byte: Json = {"type": "fixed-length-unsigned-integer", "length": 8}
    if outer._json["type"].endswith("string"):
        byte = {"type": "fixed-length-signed-integer", "length": 8, "encoding": "utf-8"}
    return _declaration(outer._json.get("element-field-class", byte), "", outer.scope)


def _declaration(description: Json, name: str, scope: int) -> FieldDeclaration:
    kind: str = description["type"]
    cls: type[FieldDeclaration] = IntegerFieldDeclaration
    if kind.startswith("static-length"):
        cls = ArrayFieldDeclaration
    elif kind.startswith("dynamic-length"):
        cls = SequenceFieldDeclaration
    elif kind.endswith("string"):
        cls = StringFieldDeclaration
    elif kind.endswith("number"):
        cls = FloatFieldDeclaration
    elif kind == "structure":
        cls = StructureFieldDeclaration
    elif kind in ("variant", "optional"):
        cls = VariantFieldDeclaration
    elif "mappings" in description:
        cls = EnumerationFieldDeclaration
    return cls(description, name, scope)


class EventDeclaration:
    def __init__(self, trace: Json, stream: Json, event: Json) -> None:
        self._event = event
        # By CTFScope.
        self._roots = [
            trace.get("packet-header-field-class"),
            stream.get("packet-context-field-class"),
            stream.get("event-record-header-field-class"),
            stream.get("event-record-common-context-field-class"),
            event.get("specific-context-field-class"),
            event.get("payload-field-class"),
        ]

    @property
    def name(self) -> str:
        return str(self._event.get("name", ""))

    @property
    def fields(self) -> Iterator[FieldDeclaration]:
        """Those of the innermost scope come first."""
        for scope in reversed(range(len(self._roots))):
            yield from self.fields_scope(scope)

    def fields_scope(self, scope: int) -> Iterator[FieldDeclaration]:
        root = self._roots[scope] or {}
        for member in root.get("member-classes", []):
            yield _declaration(member["field-class"], member["name"], scope)


def _events_in(metadata: str) -> Iterator[EventDeclaration]:
    trace: Json = {}
    streams: dict[int, Json] = {}
    for fragment in map(json.loads, metadata.split("\x1e")[1:]):
        match fragment["type"]:
            case "trace-class":
                trace = fragment
            case "data-stream-class":
                streams[fragment["id"]] = fragment
            case "event-record-class":
                yield EventDeclaration(trace, streams[fragment["data-stream-class-id"]], fragment)
