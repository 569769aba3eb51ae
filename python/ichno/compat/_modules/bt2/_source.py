"""Makes messages of everything but events, for `ichno._native.Messages`."""

from __future__ import annotations

from collections.abc import Iterator

from ichno._errors import Listener
from ichno._native import Messages, Note, Packet, Reader, _ClockSnapshotConst

from . import message
from .trace import _PacketConst, _StreamConst, _TraceConst
from .trace_class import _TraceClassConst


class Source:
    def __init__(self, reader: Reader, shift_ns: int) -> None:
        traces = [_TraceConst(_TraceClassConst(text, shift_ns)) for text in reader.metadata()]
        self._classes = [cls for trace in traces for cls in trace.cls._events]
        self._listener = Listener("raise", set())
        self.streams: list[_StreamConst] = []
        for index, class_id, stream_id, path in reader.streams():
            trace = traces[index]
            self.streams.append(_StreamConst(trace, trace.cls[class_id], stream_id, path))
            trace._entries.setdefault(stream_id, self.streams[-1])
        self._open = dict(enumerate(self.streams))
        self._packets = [0] * len(self.streams)

    def runs(self, reader: Reader) -> Iterator[Iterator[message._MessageConst]]:
        yield map(message._StreamBeginningMessageConst, self.streams)
        yield Messages(reader, self)
        yield map(message._StreamEndMessageConst, self._open.values())
        self._listener.finish()

    def describe(self, number: int) -> tuple[object, ...]:
        cls = self._classes[number]
        members: dict[str, tuple[int, int]] = {}
        for root, shape in enumerate(cls._shapes):
            for name, index in shape.members.items() if shape else ():
                members.setdefault(name, (root, index))
        return cls, cls.name, cls.stream_class.default_clock_class, cls._shapes, members

    def packet(self, rank: int, packet: Packet) -> _PacketConst:
        return _PacketConst(self.streams[rank], packet)

    def boundary(
        self, rank: int, packet: Packet | None, is_end: bool, cycles: int | None, time: int | None
    ) -> message._MessageConst | None:
        if packet is None:
            # Where packets overlap, one may still be open; the stream then ends with the trace.
            is_over = self._packets[rank] == 0 and rank in self._open
            return message._StreamEndMessageConst(self._open.pop(rank)) if is_over else None
        self._packets[rank] += -1 if is_end else 1
        kind = message._PacketEndMessageConst if is_end else message._PacketBeginningMessageConst
        return kind(self.packet(rank, packet), self._snapshot(rank, cycles, time))

    def note(self, note: Note) -> message._MessageConst | None:
        # Babeltrace sees an unprobed window as the gap in packet numbers that it is written as.
        is_packets = note.kind in ("lost-packets", "unprobed")
        if not is_packets and note.kind not in ("discarded-events", "earlier-events"):
            self._listener.note(note)
            return None
        begin, end = (self._snapshot(note.rank, note.cycles[n], note.times[n]) for n in (0, 1))
        count = None if note.is_clipped or note.kind == "earlier-events" else note.count
        kind = (
            message._DiscardedPacketsMessageConst
            if is_packets
            else message._DiscardedEventsMessageConst
        )
        return kind(self.streams[note.rank], count, begin, end)

    def _snapshot(self, rank: int, cycles: int | None, time: int | None) -> message.Snapshot:
        clock = self.streams[rank].cls.default_clock_class
        if clock is None or cycles is None or time is None:
            return None
        is_trimmed = clock.cycles_to_ns_from_origin(cycles) != time
        return _ClockSnapshotConst(clock, clock._cycles_at(time) if is_trimmed else cycles, time)
