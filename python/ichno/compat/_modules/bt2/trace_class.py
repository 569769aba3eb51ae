"""Descriptions of traces."""

import json

from ._describe import Json
from ._table import Table
from .clock_class import _ClockClassConst
from .event_class import _EventClassConst
from .stream_class import _StreamClassConst


class _TraceClassConst(Table[int, _StreamClassConst]):
    assigns_automatic_stream_class_id = False

    def __init__(self, metadata: str, shift_ns: int) -> None:
        self._entries = {}
        self._events: list[_EventClassConst] = []
        clocks: dict[str, _ClockClassConst] = {}
        for fragment in map(json.loads, metadata.split("\x1e")[1:]):
            match fragment["type"]:
                case "trace-class":
                    self._json: Json = fragment
                case "clock-class":
                    clocks[fragment["id"]] = _ClockClassConst(fragment, shift_ns)
                case "data-stream-class":
                    clock = clocks.get(fragment.get("default-clock-class-id"))
                    self._entries[fragment["id"]] = _StreamClassConst(fragment, self, clock)
                case "event-record-class":
                    stream = self[fragment["data-stream-class-id"]]
                    self._events.append(_EventClassConst(fragment, stream))
                    stream._entries[fragment["id"]] = self._events[-1]
