"""Descriptions of streams."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._describe import Json, Roots
from ._table import Table
from .clock_class import _ClockClassConst
from .event_class import _EventClassConst

if TYPE_CHECKING:
    from .trace_class import _TraceClassConst


class _StreamClassConst(Table[int, _EventClassConst]):
    name = None
    supports_packets = True
    assigns_automatic_event_class_id = assigns_automatic_stream_id = False

    def __init__(
        self, json: Json, trace_class: _TraceClassConst, clock: _ClockClassConst | None
    ) -> None:
        self._json, self._entries = json, {}
        self.id: int = json["id"]
        self.trace_class, self.default_clock_class = trace_class, clock
        common, packet = self._shapes = [Roots(json).shape(1), Roots(json).shape(0)]
        self.event_common_context_field_class = common and common.cls
        self.packet_context_field_class = packet and packet.cls

        members = json.get("packet-context-field-class", {}).get("member-classes", [])
        roles = {role for member in members for role in member["field-class"].get("roles", [])}
        begins, ends = (
            "default-clock-timestamp" in roles,
            "packet-end-default-clock-timestamp" in roles,
        )
        self.packets_have_beginning_default_clock_snapshot = begins
        self.packets_have_end_default_clock_snapshot = ends
        events = self.supports_discarded_events = "discarded-event-record-counter-snapshot" in roles
        packets = self.supports_discarded_packets = "packet-sequence-number" in roles
        self.discarded_events_have_default_clock_snapshots = events and begins and ends
        self.discarded_packets_have_default_clock_snapshots = packets and begins and ends
