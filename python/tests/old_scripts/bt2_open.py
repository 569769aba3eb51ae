"""Opens a trace in each way that the manual shows."""

import sys

import bt2


def times(*arguments, **options):
    messages = bt2.TraceCollectionMessageIterator(*arguments, **options)
    events = (message for message in messages if type(message) is bt2._EventMessageConst)
    found = [message.default_clock_snapshot.ns_from_origin for message in events]
    print(len(found), found[:1], found[-1:])
    return found


path = sys.argv[1]
everything = times([path])
ctf = bt2.find_plugin("ctf").source_component_classes["fs"]
times(bt2.ComponentSpec(ctf, {"inputs": [path], "clock-class-offset-ns": 7}))
times(bt2.ComponentSpec.from_named_plugin_and_component_class("ctf", "fs", path))
times(bt2.AutoSourceComponentSpec(path))
times(path, stream_intersection_mode=True)
# Quarters of a second are the same in a float and in nanoseconds.
middle = everything[len(everything) // 2] // 250_000_000 / 4
times(path, begin=middle)
times(path, end=middle)
times(path, begin=int(middle), end=middle + 0.25)
print(type(next(bt2.TraceCollectionMessageIterator(path))).__name__)
