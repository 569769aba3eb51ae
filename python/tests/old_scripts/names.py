"""Prints the names that both modules have, and those of each object that reading gives."""

import itertools
import json
import sys
from collections.abc import Iterable, Mapping

import babeltrace
import bt2

names = {module.__name__: dir(module) for module in (bt2, babeltrace)}


def visit(thing, way, depth):
    """`way` is the expression by which a script reaches `thing`."""
    kind = type(thing)
    own = [name for name in dir(thing) if not name.startswith("_") and name != "addr"]
    names[way] = own
    if depth == 1 or (kind.__module__ in ("builtins", "uuid") and not isinstance(thing, Mapping)):
        return
    for name in own:
        try:
            value = getattr(thing, name)
        except (AssertionError, AttributeError, ValueError):
            continue
        if not callable(value):
            visit(value, f"{way}.{name}", depth - 1)
    if isinstance(thing, Mapping) and "Event" not in kind.__name__:
        for key in sorted(thing)[:9]:
            visit(thing[key], f"{way}[{key}]", depth - 1)
    elif (
        isinstance(thing, Iterable)
        and "Event" not in kind.__name__
        and "String" not in kind.__name__
    ):
        for index, member in enumerate(itertools.islice(thing, 1)):
            visit(member, f"{way}[{index}]", depth - 1)


for number, path in enumerate(sys.argv[1:]):
    seen = set()
    for message in bt2.TraceCollectionMessageIterator(path):
        kind = type(message)
        key = message.event.name if kind is bt2._EventMessageConst else kind.__name__
        if key not in seen:
            seen.add(key)
            visit(message, f"{number}:{key}", 6)
collection = babeltrace.TraceCollection()
handle = collection.add_trace(sys.argv[1], "ctf")
declaration = next(handle.events)
for thing in [collection, handle, next(collection.events), declaration, *declaration.fields]:
    visit(thing, type(thing).__name__, 1)
for name, cls in vars(babeltrace).items():
    if isinstance(cls, type):
        names.setdefault(name, [own for own in dir(cls) if not own.startswith("_")])
print(json.dumps(names))
