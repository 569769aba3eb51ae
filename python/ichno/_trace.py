"""Opening a trace, and what can be asked of it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

from . import _dask, _native
from ._errors import Error, Listener, OnDamage
from ._native import Event, Follower, Reader, TableReader
from ._selection import Selection
from ._table import Table
from ._time import TimeLike, to_ns

if TYPE_CHECKING:
    import dask.dataframe

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Loss:
    """Something that a tracer reported missing, between `begin_ns` and `end_ns`.

    `kind` is "discarded-events", "lost-packets", "late-start" (packets before a stream's first),
    "earlier-events" (discarded in or before that packet) or "unprobed" (`count` windows in which a
    process ran without its probes). Where `is_clipped`, some of `count` may lie outside the
    selected times.
    """

    __module__ = "ichno"

    kind: str
    count: int
    stream: str
    begin_ns: int | None
    end_ns: int | None
    likely_ns: tuple[int | None, int | None]
    is_clipped: bool
    _message: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._message


def open(
    path: PathLike | Iterable[PathLike],
    *,
    begin: TimeLike | None = None,
    end: TimeLike | None = None,
    where: str | None = None,
    cast: Mapping[str, str] | None = None,
    on_damage: OnDamage = "raise",
    sync: bool | str | Iterable[str] = False,
    trace_offset_ns: Mapping[str, int] | None = None,
    time_field: str | None = None,
    resync: bool = False,
    follow: bool = False,
    mapping: PathLike | None = None,
) -> Trace:
    """Opens every trace in the folders, archives or perf.data files, merged by time.

    `begin` and `end` are included. Each is nanoseconds, a Time, a datetime, or a string as the
    command takes it. Damage raises DamageError after the sound events, unless `on_damage` is "warn".
    The last six arguments are the command's options of the same names. With `follow`, or for a
    relay's `net://` address, the events go on until the recording ends.
    """
    if on_damage not in get_args(OnDamage):
        raise ValueError(f'on_damage is "raise" or "warn", not {on_damage!r}')
    paths = tuple(_paths(path))
    if not paths:
        raise Error("no folder was given")
    casts = tuple(f"{name}={kind}" for name, kind in (cast or {}).items())
    # Another process may have another working folder.
    offsets = tuple(
        (_paths(name)[0] if os.path.exists(name) else name, offset_ns)
        for name, offset_ns in (trace_offset_ns or {}).items()
    )
    messages = tuple([] if isinstance(sync, bool) else _listed(sync) or []) if sync else None
    whole = Selection(
        paths, None, None, on_damage, where, casts, time_field, resync, offsets, messages
    )
    if mapping is not None:
        whole = replace(whole, mapping=_paths(mapping)[0])
    if follow or any(map(_is_relay, paths)):
        return _followed(whole, begin, end)
    reader = whole.open_whole()
    first, last = to_ns(begin, reader), to_ns(end, reader)
    if first is not None and last is not None and first > last:
        raise Error("the time range ends before it begins")
    selection = replace(whole, begin_ns=first, end_ns=last)
    return Trace(selection, selection.apply(reader))


def _followed(whole: Selection, begin: TimeLike | None, end: TimeLike | None) -> Trace:
    if whole.sync is not None or whole.offsets or whole.time_field or whole.resync:
        raise Error("sync, trace_offset_ns, time_field and resync need the whole trace")
    if begin is not None or end is not None:
        # Only a time of day needs the trace, for its date.
        first, last = (to_ns(time, _LazyClock(whole)) for time in (begin, end))
        whole = replace(whole, begin_ns=first, end_ns=last)
    return Trace(whole, None)


@dataclass(frozen=True)
class _LazyClock:
    selection: Selection

    def parse_time(self, text: str) -> int:
        return self.selection.open_whole().parse_time(text)


class Trace:
    """What `ichno.open` gives. It holds no events: each method reads the files anew."""

    __module__ = "ichno"

    def __init__(self, selection: Selection, reader: Reader | None) -> None:
        # A trace that is followed has no reader of its own.
        self._selection, self._opened = selection, reader
        self._said: set[str] = set()

    @property
    def _reader(self) -> Reader:
        return self._opened or self._selection.open()

    def __repr__(self) -> str:
        return f"<Trace {', '.join(self._selection.paths)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return (_reopen, (self._selection,)) if self._opened else (Trace, (self._selection, None))

    @property
    def names(self) -> list[str]:
        """The event names that the metadata declares, sorted."""
        return sorted(set(self._reader.names()))

    @property
    def sync(self) -> list[dict[str, Any]]:
        """How `sync` moved each host's clock, and the bounds of its error."""
        return list(json.loads(self._reader.corrections()))

    @property
    def losses(self) -> list[Loss]:
        """All that the tracers reported missing, in time order."""
        is_growing = self._opened is None
        return self._read_losses() if is_growing else self._final_losses

    @cached_property
    def _final_losses(self) -> list[Loss]:
        return self._read_losses()

    def _read_losses(self) -> list[Loss]:
        return [
            Loss(
                note.kind,
                note.count,
                note.path,
                *note.times,
                note.likely,
                note.is_clipped,
                note.message,
            )
            for note in self._reader.notes()
            if note.kind not in ("damage", "warning")
        ]

    def events(self, name: str | Iterable[str] | None = None) -> Iterator[Event]:
        """The events in time order; only those that match a glob, if `name` gives any."""
        if self._opened is None:
            return self._follow(_listed(name))
        return self._named(name).events(self._listen())

    def _follow(self, globs: list[str] | None) -> Iterator[Event]:
        selection = self._selection
        follower = Follower(selection.paths, selection.casts)
        listener = self._listen()
        listener.has_more_rounds = True
        while reader := follower.round(listener, selection.end_ns):
            reader = selection.apply(reader if globs is None else reader.named(globs))
            yield from reader.events(listener)
        listener.has_more_rounds = False
        listener.finish()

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

    def check(self, *, clock_field: str | None = None) -> dict[str, Any]:
        """What `ichno check --json` prints."""
        return _parsed(_native.check(self._reader, self._listen(), clock_field))

    def latency(
        self,
        from_: str | None = None,
        to: str | None = None,
        *,
        match: str | Iterable[str] = (),
        across_threads: bool = False,
        period: str | None = None,
        calls: bool = False,
        binary: PathLike | Iterable[PathLike] = (),
        syscalls: bool = False,
        by: str | Iterable[str] = (),
        slowest: int = 5,
        why: bool = False,
        fan_out: bool = False,
        lookup: str | Iterable[str] = (),
    ) -> dict[str, Any]:
        """What `ichno latency --json` prints, with the options of the same names."""
        pair = (from_, to, _listed(match), across_threads, fan_out)
        question = (
            _measure(pair, period, calls, binary, syscalls),
            _listed(by),
            _listed(lookup),
            why,
        )
        return _parsed(_native.latency(self._reader, self._listen(), question, slowest))

    def diff(
        self,
        after: Trace,
        from_: str | None = None,
        to: str | None = None,
        *,
        match: str | Iterable[str] = (),
        across_threads: bool = False,
        fan_out: bool = False,
        period: str | None = None,
        calls: bool = False,
        binary: PathLike | Iterable[PathLike] = (),
        syscalls: bool = False,
        ros2: bool = False,
        profile: bool = False,
        by: str | Iterable[str] = (),
        lookup: str | Iterable[str] = (),
        why: bool = False,
    ) -> dict[str, Any]:
        """What `ichno diff --json` prints. Each path of either trace is a run, or a folder of runs."""
        pair = (from_, to, _listed(match), across_threads, fan_out)
        subjects = {
            "latency": any([*pair, period, calls, syscalls]),
            "ros2": ros2,
            "profile": profile,
        }
        asked = [subject for subject, is_asked in subjects.items() if is_asked]
        if len(asked) > 1:
            raise TypeError("give at most one of: a measure of latency, ros2, profile")
        measure = _measure(pair, period, calls or not subjects["latency"], binary, syscalls)
        question = (measure, _listed(by), _listed(lookup), why)
        sides = (self._runs(), after._runs())
        return _parsed(_native.diff(sides, self._listen(), question, "".join(asked)))

    def _runs(self) -> list[Reader]:
        runs = (run for path in self._selection.paths for run in _native.runs_in(path))
        return [replace(self._selection, paths=tuple(run)).open() for run in runs]

    def ros2(
        self, *, chain: str | Iterable[str] = (), slowest: int = 5, why: bool = False
    ) -> dict[str, Any]:
        """What `ichno ros2 --json` prints. Each chain is its topics, with commas between them."""
        chains = [topics.split(",") for topics in _listed(chain) or []]
        return _parsed(_native.ros2(self._reader, self._listen(), chains, slowest, why, False))

    def ros2_dot(self) -> str:
        """What `ichno ros2 --dot` prints."""
        return str(json.loads(_native.ros2(self._reader, self._listen(), [], 0, False, True)))

    def tree(
        self,
        *,
        slower_than_ns: int | None = None,
        depth: int | None = None,
        thread: int | None = None,
        binary: PathLike | Iterable[PathLike] = (),
        why: bool = False,
    ) -> dict[str, Any]:
        """What `ichno print --tree --json` prints, with the options of the same names."""
        pruning = (slower_than_ns, depth, thread)
        text = _native.tree(self._reader, self._listen(), pruning, _paths(binary), why)
        return _parsed(json.loads(text))

    def profile(
        self, *, off_cpu: bool = False, tree: bool = False, by: str | None = None
    ) -> dict[str, Any]:
        """What `ichno profile --json` prints, with the options of the same names."""
        if by not in (None, "thread"):
            raise ValueError('a profile can only be by "thread"')
        return _parsed(_native.profile(self._reader, self._listen(), off_cpu, tree, by is not None))

    def sched(self, *, slowest: int = 5) -> dict[str, Any]:
        """What `ichno sched --json` prints."""
        return _parsed(_native.sched(self._reader, self._listen(), slowest))

    def export(
        self,
        to: str,
        path: PathLike,
        *,
        name: str | Iterable[str] | None = None,
        ctf: str | None = None,
        binary: PathLike | Iterable[PathLike] = (),
        off_cpu: bool = False,
    ) -> dict[str, Any]:
        """Does what `ichno export` does, for the events that match `name`, and gives its JSON."""
        form, listener = (to, ctf, _paths(binary)), self._listen()
        files = _native.export(self._named(name), listener, form, off_cpu, os.fspath(path))
        return {"files": json.loads(files)}

    def _named(self, name: str | Iterable[str] | None) -> Reader:
        globs = _listed(name)
        return self._reader if globs is None else self._reader.named(globs)

    def _listen(self) -> Listener:
        return Listener(self._selection.on_damage, self._said)


def _measure(
    pair: tuple[str | None, str | None, list[str] | None, bool, bool],
    period: str | None,
    calls: bool,
    binary: PathLike | Iterable[PathLike],
    syscalls: bool,
) -> object:
    binaries = _paths(binary)
    asked = [any(pair), bool(period), calls or bool(binaries), syscalls]
    if sum(asked) != 1 or (any(pair) and not all(pair[:2])):
        raise TypeError("give one of: from_ and to, period, calls, syscalls")
    return [pair, period, binaries, None][asked.index(True)]


def _paths(paths: PathLike | Iterable[PathLike]) -> list[str]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    texts = (os.fspath(path) for path in several)
    return [
        text if _is_relay(text) else os.path.abspath(os.path.expanduser(text)) for text in texts
    ]


def _is_relay(path: str) -> bool:
    return path.startswith(("net://", "net4://", "net6://"))


def _parsed(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def _listed(names: str | Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _reopen(selection: Selection) -> Trace:
    return Trace(selection, selection.open())
