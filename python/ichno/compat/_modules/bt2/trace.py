"""Traces, their streams and their packets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ichno import _native

from ._table import Described, Table
from .clock_class import _uuid
from .stream_class import _StreamClassConst
from .trace_class import _TraceClassConst
from .value import _SignedIntegerValueConst, _StringValueConst


@dataclass(eq=False, repr=False)
class _StreamConst(Described):
    trace: _TraceConst
    cls: _StreamClassConst
    id: int
    name: str


class _TraceConst(Table[int, _StreamConst]):
    def __init__(self, cls: _TraceClassConst) -> None:
        self.cls, self._entries = cls, {}
        environment = cls._json["environment"]
        self.name: str = cls._json.get("name", environment.get("hostname", ""))
        self.uuid = _uuid(cls._json)
        self.environment = MappingProxyType(
            {
                key: _StringValueConst(value)
                if isinstance(value, str)
                else _SignedIntegerValueConst(value)
                for key, value in environment.items()
            }
        )


class _PacketConst:
    def __init__(self, stream: _StreamConst, packet: _native.Packet) -> None:
        self.stream, self._packet = stream, packet

    @cached_property
    def context_field(self) -> Any:
        shape = self.stream.cls._shapes[1]
        return shape and self._packet.context(shape)

    @property
    def addr(self) -> int:
        return self._packet.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PacketConst) and self.addr == other.addr

    def __hash__(self) -> int:
        return self.addr
