"""ichno, in the place of the reading side of Babeltrace 2's bindings."""

import sys
from collections.abc import Mapping

from ichno import Error as _Error
from ichno._native import _ClockSnapshotConst, _EventConst

from . import (
    clock_class,
    event_class,
    field,
    field_class,
    field_path,
    integer_range_set,
    message,
    plugin,
    stream_class,
    trace,
    trace_class,
    trace_collection_message_iterator,
    value,
)
from .plugin import find_plugin

__version__ = "2.0.4"
__all__ = ["LoggingLevel", "_ClockSnapshotConst", "_Error", "_EventConst", "find_plugin"]


class LoggingLevel:
    TRACE, DEBUG, INFO, WARNING, ERROR, FATAL = range(1, 7)
    NONE = 255


for _module in (
    clock_class,
    event_class,
    field,
    field_class,
    field_path,
    integer_range_set,
    message,
    stream_class,
    trace,
    trace_class,
    trace_collection_message_iterator,
    value,
):
    for _name, _class in vars(_module).items():
        if isinstance(_class, type) and _class.__module__ == _module.__name__:
            globals()[_name] = _class
            __all__.append(_name)

# Modules of the original whose one or two classes have no file of their own here.
for _name in ("clock_snapshot", "error", "event", "packet", "stream"):
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]

for _name in (
    "Graph",
    "QueryExecutor",
    "find_plugins",
    "find_plugins_in_path",
    "plugin_component_class",
    "register_plugin",
):
    globals()[_name] = plugin.refusing(f"bt2.{_name}")

for _name in ("SourceComponent", "FilterComponent", "SinkComponent", "MessageIterator"):
    _refusal = plugin.refusing(f"bt2._User{_name}")
    globals()[f"_User{_name}"] = type(f"_User{_name}", (), {"__init_subclass__": _refusal})

Mapping.register(_EventConst)
