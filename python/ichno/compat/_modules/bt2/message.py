"""The messages that an iterator gives."""

from __future__ import annotations

from ichno._native import _ClockSnapshotConst, _EventMessageConst, _MessageConst

from .trace import _PacketConst, _StreamConst

__all__ = ["_EventMessageConst", "_MessageConst"]

Snapshot = _ClockSnapshotConst | None


class _UnknownClockSnapshot:
    pass


def _known(snapshot: Snapshot) -> _ClockSnapshotConst:
    if snapshot is None:
        raise ValueError("the trace gives no time for this message")
    return snapshot


class _StreamMessageConst(_MessageConst):
    def __init__(self, stream: _StreamConst) -> None:
        self.stream = stream

    @property
    def default_clock_snapshot(self) -> _UnknownClockSnapshot:
        if self.stream.cls.default_clock_class is None:
            raise ValueError("the stream has no clock")
        return _UnknownClockSnapshot()


class _StreamBeginningMessageConst(_StreamMessageConst):
    pass


class _StreamEndMessageConst(_StreamMessageConst):
    pass


class _PacketMessageConst(_MessageConst):
    def __init__(self, packet: _PacketConst, snapshot: Snapshot) -> None:
        self.packet, self._snapshot = packet, snapshot

    @property
    def default_clock_snapshot(self) -> _ClockSnapshotConst:
        return _known(self._snapshot)


class _PacketBeginningMessageConst(_PacketMessageConst):
    pass


class _PacketEndMessageConst(_PacketMessageConst):
    pass


class _DiscardedMessageConst(_MessageConst):
    def __init__(
        self, stream: _StreamConst, count: int | None, begin: Snapshot, end: Snapshot
    ) -> None:
        self.stream, self.count, self._begin, self._end = stream, count, begin, end

    @property
    def beginning_default_clock_snapshot(self) -> _ClockSnapshotConst:
        return _known(self._begin)

    @property
    def end_default_clock_snapshot(self) -> _ClockSnapshotConst:
        return _known(self._end)


class _DiscardedEventsMessageConst(_DiscardedMessageConst):
    pass


class _DiscardedPacketsMessageConst(_DiscardedMessageConst):
    pass


class _MessageIteratorInactivityMessageConst(_MessageConst):
    """Scripts test for it, though only a live source would give one."""
