"""Trace collections and their events."""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import ItemsView, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ichno import Error, TraceWarning, _native
from ichno._errors import Listener

from .declarations import EventDeclaration, _events_in


class FieldError(Exception):
    """Scripts may catch it. No field raises it, since every event was checked when it was read."""


SCOPES = range(6)


class Event(_native.Babeltrace1Event, Mapping[str, Any]):
    """Where scopes share a name, the innermost one's field is meant."""

    __slots__ = ()

    @property
    def handle(self) -> TraceHandle | None:
        folder = os.path.realpath(self._event.trace)
        handles = self.trace_collection._handles
        return next((own for own in handles if os.path.realpath(own.path) == folder), None)

    def field_with_scope(self, field_name: str, scope: int) -> Any:
        return self._scope(scope).get(field_name)

    def field_list_with_scope(self, scope: int) -> list[str]:
        return list(self._scope(scope))

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return sum(len(self._scope(scope)) for scope in SCOPES)

    def keys(self) -> list[str]:  # type: ignore[override]
        return list(self._all())

    def items(self) -> ItemsView[str, Any]:
        return self._all().items()

    def _scope(self, scope: int) -> dict[str, Any]:
        if scope not in SCOPES:
            raise ValueError(f"{scope!r} is no CTFScope")
        return self._scope_at(scope)


@dataclass(frozen=True)
class TraceHandle:
    id: int
    path: str

    @property
    def timestamp_begin(self) -> int | None:
        """That of its first packet, which may begin before any event."""
        return min((begin for begin, _ in self._extents()), default=None)

    @property
    def timestamp_end(self) -> int | None:
        return max((end for _, end in self._extents()), default=None)

    @property
    def events(self) -> Iterator[EventDeclaration]:
        for metadata in _native.Reader([self.path]).metadata():
            yield from _events_in(metadata)

    def _extents(self) -> list[tuple[int, int]]:
        return [extent for extent in _native.Reader([self.path]).extents() if extent]

    def _has_intersection(self) -> bool:
        extents = self._extents()
        return bool(extents) and max(begin for begin, _ in extents) <= min(
            end for _, end in extents
        )


class TraceCollection:
    def __init__(self, intersect_mode: bool = False) -> None:
        self.intersect_mode = intersect_mode
        self._handles: list[TraceHandle] = []
        self._said: set[str] = set()

    def add_trace(self, path: str, format_str: str) -> TraceHandle | None:
        """None, after a warning, if `path` is not itself a readable trace."""
        try:
            if format_str != "ctf" or not os.path.isfile(os.path.join(path, "metadata")):
                raise Error(f"{path} is no trace of the format {format_str}")
            _native.Reader([path])
        except Error as error:
            warnings.warn(TraceWarning(error), stacklevel=2)
            return None
        self._handles.append(TraceHandle(self._handles[-1].id + 1 if self._handles else 0, path))
        return self._handles[-1]

    def add_traces_recursive(self, path: str, format_str: str) -> dict[str, TraceHandle] | None:
        folders = [folder for folder, _, files in os.walk(path) if "metadata" in files]
        tried = {folder: self.add_trace(folder, format_str) for folder in folders}
        added = {folder: handle for folder, handle in tried.items() if handle}
        return None if tried and not added else added

    def remove_trace(self, trace_handle: TraceHandle) -> None:
        self._handles.remove(trace_handle)

    @property
    def has_intersection(self) -> bool:
        """Whether there is a time at which all streams of one of its traces are active."""
        return any(handle._has_intersection() for handle in self._handles)

    @property
    def events(self) -> Iterator[Event]:
        return self.events_timestamps(None, None)

    def events_timestamps(
        self, timestamp_begin: int | None, timestamp_end: int | None
    ) -> Iterator[Event]:
        if self._handles:
            reader = _native.Reader([handle.path for handle in self._handles])
            reader = reader.intersected() if self.intersect_mode else reader
            reader = reader.between(timestamp_begin, timestamp_end)
            yield from map(partial(Event, self), reader.events(Listener("raise", self._said)))

    @property
    def timestamp_begin(self) -> int | None:
        return next((event.timestamp for event in self.events), None)

    @property
    def timestamp_end(self) -> int | None:
        return next((event.timestamp for event in deque(self.events, maxlen=1)), None)
