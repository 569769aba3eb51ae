"""`ichno ros2` beside a `bt2` script that finds only the callbacks' durations."""

import json
import random
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from .measure import ICHNO, Command, Report, median_seconds, output, peak_megabytes
from .traces import KERNEL_METADATA, PACKET_HEADER

EVENTS = {
    "rcl_node_init": "node_handle node_name namespace",
    "rcl_publisher_init": "publisher_handle node_handle rmw_publisher_handle topic_name queue_depth",
    "rcl_subscription_init": "subscription_handle node_handle rmw_subscription_handle topic_name "
    "queue_depth",
    "rclcpp_subscription_init": "subscription_handle subscription",
    "rclcpp_subscription_callback_added": "subscription callback",
    "rcl_timer_init": "timer_handle period",
    "rclcpp_timer_callback_added": "timer_handle callback",
    "rclcpp_timer_link_node": "timer_handle node_handle",
    "rclcpp_callback_register": "callback symbol",
    "rclcpp_executor_wait_for_work": "timeout",
    "rclcpp_executor_get_next_ready": "",
    "rclcpp_executor_execute": "handle",
    "rmw_take": "rmw_subscription_handle message source_timestamp taken",
    "rcl_take": "message",
    "rclcpp_take": "message",
    "callback_start": "callback is_intra_process",
    "rclcpp_publish": "message",
    "rcl_publish": "publisher_handle message",
    "rmw_publish": "rmw_publisher_handle message timestamp",
    "callback_end": "callback",
}
NUMBERS = {name: number for number, name in enumerate(EVENTS)}
TEXTS = {"node_name", "namespace", "topic_name", "symbol"}
CONTEXT = """event.context := struct {
        u32 _vpid; u32 _vtid; integer { size = 8; align = 8; encoding = UTF8; } _procname[17];
    };
    event.header :="""
# Each pipeline is three processes: a timer publishes, a second node passes it on, and a third takes it.
PIPELINES = 10
STAGES = 3
PERIOD = 1_000_000
CYCLES_IN_PACKET = 100
PACKETS = 371
EPOCH = 1_700_000_000 * 10**9
NODE, PUBLISHER, INPUT, OBJECT, CALLBACK, MESSAGE = (0x55F529990000 + 0x100 * n for n in range(6))

SCRIPT = """
import collections, json, sys, bt2
begun, durations = {}, collections.defaultdict(list)
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if type(message) is bt2._EventMessageConst:
        event = message.event
        name = event.name
        if name in ("ros2:callback_start", "ros2:callback_end"):
            key = int(event.common_context_field["vpid"]), int(event.payload_field["callback"])
            now = message.default_clock_snapshot.ns_from_origin
            if name == "ros2:callback_start":
                begun[key] = now
            else:
                durations[key].append(now - begun.pop(key))
print(json.dumps(sorted([pid, len(own), sum(own), max(own)] for (pid, _), own in durations.items())))
"""

Event = tuple[int, str, tuple[int | str, ...]]


def start_up(pipeline: int, stage: int) -> Iterator[Event]:
    yield 0, "rcl_node_init", (NODE, f"node_{pipeline}_{stage}", "/")
    topic = f"/topic_{pipeline}_{stage}"
    if stage < STAGES - 1:
        yield 0, "rcl_publisher_init", (PUBLISHER, NODE, PUBLISHER + 8, topic, 10)
    if stage == 0:
        yield 0, "rcl_timer_init", (INPUT, PERIOD)
        yield 0, "rclcpp_timer_callback_added", (INPUT, CALLBACK)
        yield 0, "rclcpp_timer_link_node", (INPUT, NODE)
    else:
        source = f"/topic_{pipeline}_{stage - 1}"
        yield 0, "rcl_subscription_init", (INPUT, NODE, INPUT + 8, source, 10)
        yield 0, "rclcpp_subscription_init", (INPUT, OBJECT)
        yield 0, "rclcpp_subscription_callback_added", (OBJECT, CALLBACK)
    yield 0, "rclcpp_callback_register", (CALLBACK, f"Stage{stage}::work()")


def cycle(start: int, stage: int, rng: random.Random) -> Iterator[Event]:
    """The times are from `start`. A stage publishes 10 µs into its slot of 30 µs."""
    slot = 30_000 * stage
    yield slot, "rclcpp_executor_get_next_ready", ()
    yield slot + 500, "rclcpp_executor_execute", (INPUT,)
    if stage > 0:
        yield slot + 900, "rmw_take", (INPUT + 8, MESSAGE, EPOCH + start + slot - 20_000, 1)
        yield slot + 1000, "rcl_take", (MESSAGE,)
        yield slot + 1100, "rclcpp_take", (MESSAGE,)
    yield slot + 2000 + rng.randrange(3000), "callback_start", (CALLBACK, 0)
    if stage < STAGES - 1:
        yield slot + 9700, "rclcpp_publish", (MESSAGE,)
        yield slot + 9800, "rcl_publish", (PUBLISHER, MESSAGE)
        yield slot + 9900, "rmw_publish", (PUBLISHER + 8, MESSAGE, EPOCH + start + slot + 10_000)
    yield slot + 11_000 + rng.randrange(15_000), "callback_end", (CALLBACK,)
    yield slot + 27_000, "rclcpp_executor_wait_for_work", (PERIOD,)


def encoded(event: Event, start: int, pid: int) -> bytes:
    offset, name, values = event
    head = struct.pack("<HIII17s", NUMBERS[name], (start + offset) % (1 << 32), pid, pid, b"node")
    return head + b"".join(
        value.encode() + b"\0" if isinstance(value, str) else value.to_bytes(8, "little")
        for value in values
    )


def write_trace(trace: Path) -> None:
    """Ten million events with Jazzy's fields and the contexts of `ros2 trace`, a stream for each stage."""
    text = KERNEL_METADATA.replace("lttng-modules", "lttng-ust").replace("event.header :=", CONTEXT)
    for name, fields in EVENTS.items():
        members = (f"{'string' if field in TEXTS else 'u64'} _{field};" for field in fields.split())
        text += f'event {{ name = "ros2:{name}"; id = {NUMBERS[name]}; stream_id = 0;\n'
        text += f"    fields := struct {{ {' '.join(members)} }}; }};\n"
    trace.mkdir()
    (trace / "metadata").write_text(text)
    rng = random.Random(1)
    for stage in range(STAGES):
        with (trace / f"ros2_{stage}").open("wb") as file:
            for number in range(PACKETS):
                first = number * CYCLES_IN_PACKET
                parts: list[bytes] = []
                for count in range(first, first + CYCLES_IN_PACKET):
                    for pipeline in range(PIPELINES):
                        start = count * PERIOD + pipeline * PERIOD // PIPELINES
                        events = cycle(start, stage, rng) if count else start_up(pipeline, stage)
                        pid = 1000 + STAGES * pipeline + stage
                        parts += (encoded(event, start, pid) for event in events)
                body = b"".join(parts)
                bits = 8 * (PACKET_HEADER.size + len(body))
                times = (first * PERIOD, (first + CYCLES_IN_PACKET) * PERIOD)
                header = PACKET_HEADER.pack(
                    0xC1FC1FC1, 0, stage, *times, bits, bits, number, 0, stage
                )
                file.write(header + body)


def run(folder: Path, report: Report) -> None:
    trace = folder / "ros2"
    write_trace(trace)
    command: Command = [ICHNO, "ros2", "--json", trace]
    found = json.loads(output(command))
    assert [chain["count"] for chain in found["chains"]] == [
        PACKETS * CYCLES_IN_PACKET - 1
    ] * PIPELINES
    ours = median_seconds(command)
    start = time.perf_counter()
    expected = json.loads(output(["/usr/bin/python3", "-c", SCRIPT, trace]))
    peer = time.perf_counter() - start
    keys = ["pid", "count", "total_ns", "max_ns"]
    durations = sorted([callback[key] for key in keys] for callback in found["callbacks"])
    assert durations == expected, "the two disagree"
    report.at_most("ros2, 10 million events", ours, 3, " s")
    report.at_least("ros2, beside a bt2 script", peer / ours, 50, "x", f"against {peer:.0f} s")
    report.at_most("ros2, peak memory", peak_megabytes(command), 256, " MB")
