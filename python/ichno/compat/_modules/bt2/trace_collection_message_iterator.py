"""Opens traces, and gives their messages in time order."""

from __future__ import annotations

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from ichno._native import Reader
from ichno._time import to_ns

from ._source import Source
from .plugin import CTF_SOURCE, find_plugin, refuse

KNOWN_PARAMETERS = {"inputs", "clock-class-offset-s", "clock-class-offset-ns"}


@dataclass
class AutoSourceComponentSpec:
    input: str
    params: Mapping[str, Any] | None = None
    obj: object = None
    logging_level: int | None = None


@dataclass
class ComponentSpec:
    component_class: object
    params: Any = None
    obj: object = None
    logging_level: int | None = None

    def __post_init__(self) -> None:
        if self.component_class is not CTF_SOURCE:
            refuse("a component other than source.ctf.fs")
        if isinstance(self.params, str):
            self.params = {"inputs": [self.params]}

    @classmethod
    def from_named_plugin_and_component_class(
        cls, plugin_name: str, component_class_name: str, *arguments: Any, **options: Any
    ) -> ComponentSpec:
        sources = find_plugin(plugin_name).source_component_classes
        return cls(sources.get(component_class_name), *arguments, **options)


Spec = str | os.PathLike[str] | ComponentSpec | AutoSourceComponentSpec


def _parameters(spec: Spec) -> dict[str, Any]:
    if isinstance(spec, ComponentSpec):
        return dict(spec.params or {})
    if isinstance(spec, AutoSourceComponentSpec):
        return {**(spec.params or {}), "inputs": [spec.input]}
    return {"inputs": [os.fspath(spec)]}


def _bound(time: object, reader: Reader) -> int | None:
    if time is None or isinstance(time, datetime):
        return to_ns(time, reader)
    if not isinstance(time, numbers.Real):
        raise TypeError(f"{time!r} is neither seconds nor a datetime")
    # The digits that were typed, which multiplying the float would change.
    return int(Decimal(str(time if isinstance(time, int) else float(time))).scaleb(9))


class TraceCollectionMessageIterator(itertools.chain):  # type: ignore[type-arg]
    # A `__next__` in Python would cost more than all else that an event does.
    def __new__(
        cls,
        source_component_specs: Spec | Iterable[Spec],
        filter_component_specs: object = None,
        stream_intersection_mode: bool = False,
        begin: float | datetime | None = None,
        end: float | datetime | None = None,
        plugin_set: object = None,
    ) -> TraceCollectionMessageIterator:
        if filter_component_specs or plugin_set:
            refuse("a filter component or a set of plugins")
        specs = source_component_specs
        is_one = isinstance(specs, str) or not isinstance(specs, Iterable)
        sources = [_parameters(spec) for spec in ([specs] if is_one else specs)]  # type: ignore
        for name in {name for source in sources for name in source} - KNOWN_PARAMETERS:
            refuse(f"the parameter {name!r}")
        shifts = {
            source.get("clock-class-offset-s", 0) * 10**9 + source.get("clock-class-offset-ns", 0)
            for source in sources
        }
        if len(shifts) > 1:
            refuse("a different clock offset for each source")
        shift = min(shifts, default=0)
        paths = [os.path.abspath(path) for source in sources for path in source["inputs"]]
        reader = Reader(paths, shift)
        reader = reader.between(_bound(begin, reader), _bound(end, reader))
        reader = reader.intersected() if stream_intersection_mode else reader
        return cls.from_iterable(Source(reader, shift).runs(reader))  # type: ignore[return-value]
