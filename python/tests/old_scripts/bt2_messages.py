"""Prints every message, and every field of the first events."""

import sys

import bt2


def clock(message, name):
    try:
        snapshot = getattr(message, name)
    except ValueError:
        return "no time"
    if type(snapshot) is bt2._UnknownClockSnapshot:
        return "unknown"
    return snapshot.value, snapshot.ns_from_origin


events = 0
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    print(type(message).__name__, end=" ")
    if type(message) is bt2._EventMessageConst:
        event, events = message.event, events + 1
        print(clock(message, "default_clock_snapshot"), event.name, event.id, event.stream.id)
        if events < 3000:
            print(event.payload_field, event.specific_context_field, event.common_context_field)
            print(event.packet.context_field, [event[key] for key in event.payload_field or ()])
    elif isinstance(message, (bt2._PacketBeginningMessageConst, bt2._PacketEndMessageConst)):
        packet = message.packet
        print(clock(message, "default_clock_snapshot"), packet.stream.id, packet.context_field)
    elif type(message) in (bt2._DiscardedEventsMessageConst, bt2._DiscardedPacketsMessageConst):
        ends = [clock(message, f"{end}_default_clock_snapshot") for end in ("beginning", "end")]
        print(message.count, message.stream.id, ends)
    else:
        print(message.stream.id, clock(message, "default_clock_snapshot"))
