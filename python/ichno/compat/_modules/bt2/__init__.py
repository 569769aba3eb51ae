"""ichno, in the place of the reading side of Babeltrace 2's bindings."""

import sys
from collections.abc import Mapping

from ichno._native import _ClockSnapshotConst, _EventConst

from . import (
    clock_class,
    error,
    event_class,
    field,
    field_class,
    field_path,
    integer_range_set,
    logging,
    message,
    plugin,
    stream_class,
    trace,
    trace_class,
    trace_collection_message_iterator,
    value,
)
from .error import _Error
from .logging import get_global_logging_level, get_minimal_logging_level, set_global_logging_level
from .plugin import ComponentClassType, find_plugin
from .value import create_value

__version__ = "2.0.4"
__all__ = [
    "ComponentClassType",
    "_ClockSnapshotConst",
    "_Error",
    "_EventConst",
    "create_value",
    "find_plugin",
    "get_global_logging_level",
    "get_minimal_logging_level",
    "set_global_logging_level",
]

for _module in (
    clock_class,
    error,
    event_class,
    field,
    field_class,
    field_path,
    integer_range_set,
    logging,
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

# Only a script that makes messages gets the classes without `Const`, but others test for them too.
for _name in list(__all__):
    if _name.endswith("Const") and _name.removesuffix("Const") not in globals():
        globals()[_name.removesuffix("Const")] = type(_name.removesuffix("Const"), (), {})

# Modules of the original whose one or two classes have no file of their own here.
for _name in ("clock_snapshot", "event", "packet", "stream"):
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]

for _name in (
    "ComponentDescriptor",
    "Graph",
    "Interrupter",
    "QueryExecutor",
    "find_plugins",
    "find_plugins_in_path",
    "get_greatest_operative_mip_version",
    "get_maximal_mip_version",
    "plugin_component_class",
    "register_plugin",
):
    globals()[_name] = plugin.refusing(f"bt2.{_name}")

for _name in ("SourceComponent", "FilterComponent", "SinkComponent", "MessageIterator"):
    _refusal = plugin.refusing(f"bt2._User{_name}")
    globals()[f"_User{_name}"] = type(f"_User{_name}", (), {"__init_subclass__": _refusal})

Mapping.register(_EventConst)
