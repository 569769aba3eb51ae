"""Asks for a trace's times and declarations, as lttng-analyses does."""

import sys

import babeltrace

collection = babeltrace.TraceCollection()
[handle] = collection.add_traces_recursive(sys.argv[1], "ctf").values()
print(handle.timestamp_end, bool(collection.has_intersection))


def describe(field):
    parts = [type(field).__name__, field.name, babeltrace.CTFScope.scope_name(field.scope)]
    parts += [babeltrace.CTFTypeId.type_name(field.type), getattr(field, "length", None)]
    if isinstance(field, babeltrace.IntegerFieldDeclaration):
        parts += [field.base == 16, field.length > 8 and field.byte_order, field.encoding]
        parts += [] if field.encoding else [field.signedness]
    if hasattr(field, "element_declaration"):
        parts.append(describe(field.element_declaration))
    return parts


for event in sorted(handle.events, key=lambda event: event.name):
    print(event.name, [describe(field) for field in event.fields])
