"""Writes traces of ROS 2, with the events and fields of each release of ros2_tracing."""

import itertools
import struct

from traces import START, packet, write

SUBSCRIPTION = "subscription_handle node_handle rmw_subscription_handle topic_name queue_depth"
HUMBLE = {
    "rcl_node_init": "node_handle rmw_handle node_name namespace",
    "rcl_publisher_init": "publisher_handle node_handle rmw_publisher_handle topic_name queue_depth",
    "rcl_subscription_init": SUBSCRIPTION,
    "rclcpp_subscription_init": "subscription_handle subscription",
    "rclcpp_subscription_callback_added": "subscription callback",
    "rcl_service_init": "service_handle node_handle rmw_service_handle service_name",
    "rclcpp_service_callback_added": "service_handle callback",
    "rcl_timer_init": "timer_handle period",
    "rclcpp_timer_callback_added": "timer_handle callback",
    "rclcpp_timer_link_node": "timer_handle node_handle",
    "rclcpp_callback_register": "callback symbol",
    "rclcpp_publish": "message",
    "rcl_publish": "publisher_handle message",
    "rmw_publish": "message",
    "rmw_take": "rmw_subscription_handle message source_timestamp taken",
    "callback_start": "callback is_intra_process",
    "callback_end": "callback",
    "rclcpp_executor_get_next_ready": "",
    "rclcpp_executor_wait_for_work": "timeout",
    "rclcpp_executor_execute": "handle",
}
JAZZY = HUMBLE | {
    "rmw_publish": "rmw_publisher_handle message timestamp",
    "rclcpp_intra_publish": "publisher_handle message",
    "rclcpp_buffer_to_ipb": "buffer ipb",
    "rclcpp_ipb_to_subscription": "ipb subscription",
    "rclcpp_ring_buffer_enqueue": "buffer index size overwritten",
    "rclcpp_ring_buffer_dequeue": "buffer index size",
}
RELEASES = {"humble": HUMBLE, "jazzy": JAZZY}
TEXTS = {"node_name", "namespace", "topic_name", "service_name", "symbol", "prev_comm", "next_comm"}
US = 1000
MS = 1000 * US


class Host:
    """Times are true ones, from START. Its clock is `skew` ahead of them."""

    def __init__(self, release="jazzy", name="robot", skew=0):
        self.classes = {f"ros2:{event}": fields for event, fields in RELEASES[release].items()}
        self.name, self.origin, self.events = name, START + skew, []

    def save(self, folder, without=lambda time: False, lost=None):
        """`lost` is a span of time whose events the tracer has discarded."""
        names = list(self.classes)

        def encoded(time, pid, tid, name, values):
            parts = [
                f"{values.get(field, '')}\0".encode()
                if field in TEXTS
                else struct.pack("<q", values.get(field, 0))
                for field in self.classes[name].split()
            ]
            payload = struct.pack("<qq", pid, tid) + b"".join(parts)
            return names.index(name), self.origin + time, payload

        kept = sorted((e for e in self.events if not without(e[0])), key=lambda event: event[0])
        if lost:
            first = [encoded(*event) for event in kept if event[0] < lost[0]]
            second = [encoded(*event) for event in kept if event[0] > lost[1]]
            gap = len(kept) - len(first) - len(second)
            packets = [
                packet(0, 0, first),
                packet(0, 1, second[:1], gap),
                packet(0, 2, second[1:], gap),
            ]
        else:
            packets = [packet(0, 0, [encoded(*event) for event in kept])]
        declared = [
            (name, "".join(f"{'string' if f in TEXTS else 'i64'} {f};" for f in fields.split()))
            for name, fields in self.classes.items()
        ]
        metadata = write(folder, declared, [packets]) / "metadata"
        text = metadata.read_text().replace("env {", f'env {{ hostname = "{self.name}";')
        contexts = "event.context := struct { i64 vpid; i64 vtid; }; event.header :="
        metadata.write_text(text.replace("event.header :=", contexts))
        return folder


class Node:
    """In a process of its own unless `beside` another. Handles begin at the same address in each."""

    def __init__(self, host, pid, name, namespace="/", beside=None, at=0):
        self.host, self.pid, self.tid, self.at = host, pid, pid, at
        self.handles = beside.handles if beside else itertools.count(0x1000, 0x10)
        self.handle = next(self.handles)
        self.emit(at, "rcl_node_init", node_handle=self.handle, node_name=name, namespace=namespace)

    def emit(self, time, name, **values):
        self.host.events.append((time, self.pid, self.tid, f"ros2:{name}", values))

    def publisher(self, topic):
        own = next(self.handles)
        names = {"publisher_handle": own, "rmw_publisher_handle": own + 1, "topic_name": topic}
        self.emit(self.at, "rcl_publisher_init", node_handle=self.handle, queue_depth=10, **names)
        return own

    def subscription(self, topic, is_intra=False, has_callback=True):
        """Its callback is at its handle plus 3, and its buffer and that one's callback follow."""
        own = next(self.handles)
        names = {
            "subscription_handle": own,
            "rmw_subscription_handle": own + 1,
            "topic_name": topic,
        }
        self.emit(self.at, "rcl_subscription_init", node_handle=self.handle, queue_depth=3, **names)
        if is_intra:
            self.emit(self.at, "rclcpp_buffer_to_ipb", buffer=own + 4, ipb=own + 6)
            self.emit(self.at, "rclcpp_ipb_to_subscription", ipb=own + 6, subscription=own + 7)
            self._callback("subscription", own + 5, f"on {topic}", subscription=own + 7)
            self.emit(
                self.at, "rclcpp_subscription_init", subscription_handle=own, subscription=own + 7
            )
        if has_callback:
            self.emit(
                self.at, "rclcpp_subscription_init", subscription_handle=own, subscription=own + 2
            )
            self._callback("subscription", own + 3, f"on {topic}", subscription=own + 2)
        return own

    def timer(self, period, symbol="tick", handle=None):
        own = handle or next(self.handles)
        self.emit(self.at, "rcl_timer_init", timer_handle=own, period=period)
        self._callback("timer", own + 3, symbol, timer_handle=own)
        self.emit(self.at, "rclcpp_timer_link_node", timer_handle=own, node_handle=self.handle)
        return own

    def service(self, name):
        own = next(self.handles)
        self.emit(
            self.at,
            "rcl_service_init",
            service_handle=own,
            node_handle=self.handle,
            service_name=name,
        )
        self._callback("service", own + 3, "serve", service_handle=own)
        return own

    def _callback(self, kind, address, symbol, **owner):
        self.emit(self.at, f"rclcpp_{kind}_callback_added", callback=address, **owner)
        self.emit(self.at, "rclcpp_callback_register", callback=address, symbol=symbol)

    def call(self, owner, begin, length, is_intra=False):
        callback = owner + (5 if is_intra else 3)
        self.emit(begin, "callback_start", callback=callback, is_intra_process=is_intra)
        self.emit(begin + length, "callback_end", callback=callback)

    def publish(self, publisher, time):
        """Returns the message's timestamp. It takes 4 ns."""
        stamp = self.host.origin + time + 3
        self.emit(time, "rclcpp_publish")
        self.emit(time + 1, "rcl_publish", publisher_handle=publisher)
        self.emit(time + 2, "rmw_publish", rmw_publisher_handle=publisher + 1, timestamp=stamp)
        return stamp

    def take(self, subscription, time, stamp):
        self.emit(
            time,
            "rmw_take",
            rmw_subscription_handle=subscription + 1,
            source_timestamp=stamp,
            taken=1,
        )

    def receive(self, subscription, stamp, begin, length):
        """Its callback begins at `begin`, 1 µs after the take."""
        self.take(subscription, begin - US, stamp)
        self.call(subscription, begin, length)
