"""Opening a trace, and what can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from . import _dask
from ._errors import Error, Listener, OnDamage
from ._native import Event, Reader, TableReader
from ._selection import Selection
from ._table import Table
from ._time import TimeLike, to_ns

if TYPE_CHECKING:
    import dask.dataframe

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Loss:
    """Something that a tracer reported missing, between `begin_ns` and `end_ns`.

    `kind` is "discarded-events", "lost-packets", "late-start" (packets before a stream's first) or
    "earlier-events" (discarded in or before that packet). Where `is_clipped`, some of `count` may
    lie outside the selected times.
    """

    __module__ = "ichno"

    kind: str
    count: int
    stream: str
    begin_ns: int | None
    end_ns: int | None
    is_clipped: bool
    _message: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._message


def open(
    path: PathLike | Iterable[PathLike],
    *,
    begin: TimeLike | None = None,
    end: TimeLike | None = None,
    on_damage: OnDamage = "raise",
) -> Trace:
    """Opens every trace in and under the folders, merged by time.

    `begin` and `end` are included. Each is nanoseconds, a Time, a datetime, or a string as the
    command takes it. Damage raises DamageError after the sound events, unless `on_damage` is "warn".
    """
    if on_damage not in get_args(OnDamage):
        raise ValueError(f'on_damage is "raise" or "warn", not {on_damage!r}')
    folders = [path] if isinstance(path, str | os.PathLike) else path
    paths = tuple(os.path.abspath(os.path.expanduser(folder)) for folder in folders)
    if not paths:
        raise Error("no folder was given")
    reader = Reader(paths)
    first, last = to_ns(begin, reader), to_ns(end, reader)
    if first is not None and last is not None and first > last:
        raise Error("the time range ends before it begins")
    selection = Selection(paths, first, last, on_damage)
    return Trace(selection, selection.apply(reader))


class Trace:
    """What `ichno.open` gives. It holds no events: each method reads the files anew."""

    __module__ = "ichno"

    def __init__(self, selection: Selection, reader: Reader) -> None:
        self._selection, self._reader = selection, reader
        self._said: set[str] = set()

    def __repr__(self) -> str:
        return f"<Trace {', '.join(self._selection.paths)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self._selection,)

    @property
    def names(self) -> list[str]:
        """The event names that the metadata declares, sorted."""
        return sorted(set(self._reader.names()))

    @cached_property
    def losses(self) -> list[Loss]:
        """All that the tracers reported missing, in time order."""
        return [
            Loss(note.kind, note.count, note.path, *note.times, note.is_clipped, note.message)
            for note in self._reader.notes()
            if note.kind not in ("damage", "warning")
        ]

    def events(self, name: str | Iterable[str] | None = None) -> Iterator[Event]:
        """The events in time order; only those that match a glob, if `name` gives any."""
        return self._named(name).events(self._listen())

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def table(self, name: str, columns: Iterable[str] | None = None) -> Table:
        """The events of one name. Nothing is read until the table is."""
        return Table(TableReader(self._reader, name, _listed(columns)), self._listen)

    def tables(self, name: str | Iterable[str] | None = None) -> dict[str, Table]:
        """Reads a table for each name that has events into memory, in one pass."""
        loaded = TableReader(self._named(name), None, None).load(self._listen())
        return {table.name: Table(table, self._listen) for table in loaded if table.rows}

    def to_dask(
        self, name: str, columns: Iterable[str] | None = None, *, partition_bytes: int = 128 << 20
    ) -> dask.dataframe.DataFrame:
        """A table whose partitions are ranges of packets, which workers read at the same path."""
        frame = _dask.frame(self._selection, self._reader, name, _listed(columns), partition_bytes)
        # A worker's warnings stay in its own log.
        listener = Listener("warn", self._said)
        for note in self._reader.notes():
            listener.note(note)
        return frame

    def _named(self, name: str | Iterable[str] | None) -> Reader:
        globs = _listed(name)
        return self._reader if globs is None else self._reader.named(globs)

    def _listen(self) -> Listener:
        return Listener(self._selection.on_damage, self._said)


def _listed(names: str | Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _reopen(selection: Selection) -> Trace:
    return Trace(selection, selection.open())
