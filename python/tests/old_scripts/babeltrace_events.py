"""Reads a trace as ROS 2's tools do."""

import itertools
import sys

import babeltrace

collection = babeltrace.TraceCollection()
print(list(collection.add_traces_recursive(sys.argv[1], "ctf")))
print(collection.timestamp_begin, collection.timestamp_end)
for count, event in enumerate(collection.events):
    assert isinstance(event, babeltrace.babeltrace.Event)
    print(event.name, event.timestamp, event.cycles)
    if count < 1500:
        print([(key, event[key]) for key in sorted(event.keys())], len(event))
        print("cpu_id" in event, event.get("absent", 3))
        print(event.field_list_with_scope(babeltrace.CTFScope.EVENT_FIELDS))

single = babeltrace.TraceCollection()
print(
    single.add_trace(sys.argv[1] + "/absent", "ctf"), single.add_trace(sys.argv[1], "ctf") is None
)
print([event.name for event in itertools.islice(single.events, 3)])
