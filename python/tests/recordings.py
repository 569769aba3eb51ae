"""Traces in ichno's own format, written without the recorder so that their content is known."""

import json
import struct

from traces import HEAD, packet

FUNCTIONS = ["a", "b", "c", "d"]
FUNCTION = f"enum : u32 {{ {', '.join(FUNCTIONS)} }} function; u64 frame;"
CALLS = {
    "call": ("ichno:call", FUNCTION),
    "return": ("ichno:return", FUNCTION),
    "tail": ("ichno:tail_call", FUNCTION),
    "unwind": ("ichno:unwind", "u64 frame; u64 landing;"),
    "go call": ("ichno:call", FUNCTION + "u64 goroutine;"),
    "go return": ("ichno:return", FUNCTION + "u64 goroutine;"),
    "go tail": ("ichno:tail_call", FUNCTION + "u64 goroutine;"),
}
FINISHED = {"ichno_format": 2, "ichno_finished": 1}
# One call of each ending: an exception, a jump to a recorded function, and a jump to other code.
# Then a goroutine changes threads in the middle of a call.
ENDINGS = [
    (101, 0, "call", "a", 900),
    (101, 10, "call", "b", 800),
    (101, 20, "unwind", 700, 850),
    (101, 30, "call", "c", 800),
    (101, 35, "tail", "c", 800),
    (101, 36, "call", "d", 800),
    (101, 50, "return", "d", 800),
    (101, 60, "call", "b", 800),
    (101, 65, "tail", "b", 800),
    (101, 100, "return", "a", 900),
    (102, 110, "go call", "a", 40, 0xC000),
    (103, 130, "go return", "a", 40, 0xC000),
]


def encode(value):
    """A string is a function's name, bytes are a string field, and a number takes 64 bits."""
    if isinstance(value, str):
        return struct.pack("<I", FUNCTIONS.index(value))
    if isinstance(value, bytes):
        return value + b"\0"
    return struct.pack("<Q", value % 2**64)


def owned(tid, pid, stream, number, events, **options):
    """A packet with the `vpid` and `vtid` that ichno's packets have."""
    plain = packet(stream, number, events, **options)
    sizes = struct.pack("<QQ", *[8 * (len(plain) + 8)] * 2)
    return plain[:28] + sizes + plain[44:64] + struct.pack("<II", pid, tid) + plain[64:]


def recording(folder, events, classes=CALLS, environment=FINISHED, unprobed=()):
    """`events` are (tid, time, key of `classes`, value...), where the key "lost" says that an
    event of the thread was discarded between that time and the value. A thread's process is its
    tid // 100. `unprobed` are (pid, beginning, end)."""
    folder.mkdir(exist_ok=True)
    entries = "".join(f"{key} = {json.dumps(value)};" for key, value in environment.items())
    head = (HEAD % "ichno").replace("env {", "env {" + entries)
    head = head.replace("u32 cpu_id;", "u32 cpu_id; u32 vpid; u32 vtid;")
    declarations = [
        f'event {{ name = "{name}"; id = {n}; fields := struct {{ {fields} }}; }};\n'
        for n, (name, fields) in enumerate(classes.values())
    ]
    (folder / "metadata").write_text(head + "".join(declarations))

    for tid in {event[0] for event in events}:
        parts, discarded = [], 0
        for _, time, key, *values in (event for event in events if event[0] == tid):
            if key == "lost":
                parts.append(([], discarded, (time, time)))
                discarded += 1
                parts.append(([], discarded, (values[0], values[0])))
            else:
                event = (list(classes).index(key), time, b"".join(map(encode, values)))
                parts.append(([event], discarded, None))
        packets = [
            owned(tid, tid // 100, tid, number, body, discarded=count, times=times)
            for number, (body, count, times) in enumerate(parts)
        ]
        (folder / f"stream_{tid}").write_bytes(b"".join(packets))
    for stream, (pid, begin, end) in enumerate(unprobed):
        packets = [owned(0, pid, stream, n, [], times=(t, t)) for n, t in [(0, begin), (2, end)]]
        (folder / f"unprobed_{stream}").write_bytes(b"".join(packets))
    return folder
