"""What Python clients of Babeltrace do. Prints the seconds that an event took, and a check sum."""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import Any

import babeltrace
import bt2


def messages(trace: str, count: int) -> Iterator[Any]:
    return itertools.islice(bt2.TraceCollectionMessageIterator(trace), count)


def arithmetic(trace: str, count: int) -> int:
    total = 0
    for message in messages(trace, count):
        if type(message) is bt2._EventMessageConst:
            event = message.event
            total += len(event.name) + message.default_clock_snapshot.ns_from_origin
            total = total + event["vtid"]
    return total


def plain(field: Any) -> Any:
    if isinstance(field, bt2._IntegerFieldConst):
        return int(field)
    if isinstance(field, bt2._RealFieldConst):
        return float(field)
    if isinstance(field, bt2._ArrayFieldConst):
        return [plain(element) for element in field]
    return str(field)


def dictionaries(trace: str, count: int) -> int:
    """As ros2_tracing does, it makes a dictionary of every event with all of its fields."""
    total = 0
    for message in messages(trace, count):
        if type(message) is bt2._EventMessageConst:
            event = message.event
            row = {"_name": event.name, "_timestamp": message.default_clock_snapshot.ns_from_origin}
            contexts = event.packet.context_field, event.common_context_field
            for scope in (*contexts, event.specific_context_field, event.payload_field):
                if scope:
                    for name, field in scope.items():
                        row[name] = plain(field)
            total += len(row) + row["vtid"]
    return total


def version_1(trace: str, count: int) -> int:
    collection = babeltrace.TraceCollection()
    collection.add_traces_recursive(trace, "ctf")
    total = 0
    for event in itertools.islice(collection.events, count):
        total += len(event.name) + event.timestamp + event["vtid"]
    return total


if __name__ == "__main__":
    name, trace, count = sys.argv[1:]
    loop = {"arithmetic": arithmetic, "dictionaries": dictionaries, "version_1": version_1}[name]
    start = time.perf_counter()
    check = loop(trace, int(count))
    print((time.perf_counter() - start) / int(count), check)
