"""Describes a trace's classes, and tries the operators on the first event of each."""

import collections.abc
import math
import numbers
import sys

import bt2


def show(thing, *names):
    print([getattr(thing, name) for name in names])


def ranges(range_set):
    return sorted((bounds.lower, bounds.upper) for bounds in range_set)


def path(field_path):
    return field_path.root_scope, [getattr(item, "index", None) for item in field_path]


def describe(cls):
    # Babeltrace 2.0 hands out some classes in their mutable form.
    print(type(cls).__name__.removesuffix("Const"))
    if isinstance(cls, bt2._IntegerFieldClassConst):
        show(cls, "field_value_range", "preferred_display_base")
    if isinstance(cls, bt2._EnumerationFieldClassConst):
        print([(label, ranges(cls[label].ranges)) for label in cls])
    if isinstance(cls, bt2._StaticArrayFieldClassConst):
        print(cls.length)
    if isinstance(cls, bt2._DynamicArrayWithLengthFieldFieldClassConst):
        print(path(cls.length_field_path))
    if isinstance(cls, bt2._ArrayFieldClassConst):
        describe(cls.element_field_class)
    if isinstance(cls, bt2._VariantFieldClassConst):
        print(path(cls.selector_field_path), ranges(cls.option_at_index(0).ranges))
    if isinstance(cls, (bt2._StructureFieldClassConst, bt2._VariantFieldClassConst)):
        for name, member in cls.items():
            print(name, member.name)
            describe(member.field_class)


def exercise(field):
    same = field
    print(type(field).__name__, type(field.cls).__name__, str(field), repr(field), f"{field}")
    print(isinstance(field, bt2._VariantFieldConst) or bool(field))
    print(field == same, field != same, field == "x", field == 1, field != 0)
    if isinstance(field, numbers.Real):
        print(
            field + 1, 1 - field, field * 2.5, field / 4, field // 3, field % 7, -field, abs(field)
        )
        print(field < 5, field <= 5, 5 < field, field >= same, field + field, divmod(field, 3))  # noqa: SIM300
        print(int(field), float(field), round(field), math.floor(field), hash(field), field**2)
    if isinstance(field, bt2._IntegerFieldConst):
        print(hex(field), field & 255, 1 | field, field >> 2, ~field, {int(field): 1}[field])
        print("%d %x" % (field, field), isinstance(field, int))  # noqa: UP031
    if isinstance(field, bt2._EnumerationFieldConst):
        print(field.labels)
    if isinstance(field, bt2._StringFieldConst):
        print(len(field), field[:2], field == str(field), field < "m", {str(field): 1}[field])
    elif isinstance(field, bt2._VariantFieldConst):
        print(field.selected_option_index, field == field.selected_option)
        exercise(field.selected_option)
    elif isinstance(field, collections.abc.Mapping):
        print(len(field), list(field), "x" in field, field.get("x"), field == dict(field))
        for index, member in enumerate(field.values()):
            print(field.member_at_index(index) == member)
            exercise(member)
    elif isinstance(field, collections.abc.Sequence):
        print(len(field), field.length, field == list(field), 0 in field)
        for element in list(field)[:2]:
            exercise(element)


seen = set()
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if type(message) is bt2._StreamBeginningMessageConst:
        stream = message.stream
        show(stream, "id", "name")
        show(stream.trace, "name", "uuid")
        print(sorted(stream.trace.environment.items()), list(stream.trace.cls))
        show(stream.cls, "id", "name", "supports_packets", "supports_discarded_events")
        show(stream.cls, "supports_discarded_packets", "packets_have_end_default_clock_snapshot")
        print([(cls.id, cls.name, cls.log_level, cls.emf_uri) for cls in stream.cls.values()])
        describe(stream.cls.packet_context_field_class)
        describe(stream.cls.event_common_context_field_class)
        if clock := stream.cls.default_clock_class:
            show(clock, "name", "description", "frequency", "origin_is_unix_epoch", "uuid")
            print(clock.offset.seconds, clock.offset.cycles, clock.cycles_to_ns_from_origin(12345))
    elif type(message) is bt2._EventMessageConst and message.event.name not in seen:
        event = message.event
        seen.add(event.name)
        print(event.cls.name, event.cls.stream_class.id, bool(event))
        describe(event.cls.specific_context_field_class)
        describe(event.cls.payload_field_class)
        for root in (event.payload_field, event.common_context_field, event.packet.context_field):
            if root is not None:
                exercise(root)
