"""Traces whose content is known, and the public ones."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

from needs import lack, skip_if_told

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/trace"
SHARED = Path(os.environ.get("ICHNO_CORPUS", ROOT.parent / "shared"))
COMMAND = Path(os.environ.get("ICHNO_COMMAND", Path(sys.executable).with_name("ichno"))).absolute()
# The wheel's command is a Python script. This is the same command as one executable file.
EXECUTABLE = COMMAND if "ICHNO_COMMAND" in os.environ else ROOT / "target/debug/ichno"
# 2024-05-01 13:45:40.098211969 UTC, which no float holds.
START = 1_714_571_140_098_211_969

HEAD = """/* CTF 1.8 */
typealias integer { size = 8; align = 8; } := u8;
typealias integer { size = 32; align = 8; } := u32;
typealias integer { size = 64; align = 8; } := u64;
typealias integer { size = 64; align = 8; signed = 1; } := i64;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;
trace { major = 1; minor = 8; byte_order = le;
    packet.header := struct { u32 magic; u64 stream_instance_id; }; };
env { tracer_name = "%s"; tracer_major = 2; tracer_minor = 13; };
clock { name = c; freq = 1000000000; };
typealias integer { size = 64; align = 8; map = clock.c.value; } := time;
stream {
    packet.context := struct { time timestamp_begin; time timestamp_end; u64 content_size;
        u64 packet_size; u64 packet_seq_num; u64 events_discarded; u32 cpu_id; };
    event.header := struct { u8 id; time timestamp; };
};
"""


def public(case):
    skip_if_told("corpus")
    found = [SHARED / group / case / "trace" for group in ("corpus/valid", "recorded")]
    return next(filter(Path.exists, found), None) or lack("corpus", f"no {case} under {SHARED}")


def packet(stream, number, events, discarded=0, times=None):
    """`events` are (class id, time, payload)."""
    body = b"".join(struct.pack("<BQ", kind, time) + payload for kind, time, payload in events)
    bits, times = 8 * (64 + len(body)), times or (events[0][1], events[-1][1])
    head = (0xC1FC1FC1, stream, *times, bits, bits, number, discarded, stream)
    return struct.pack("<IQQQQQQQI", *head) + body


def write(folder, classes, streams, tracer="lttng-ust"):
    """`classes` are (name, fields in TSDL), and `streams` lists of packets."""
    folder.mkdir(exist_ok=True)
    events = "".join(
        f"event {{ name = {json.dumps(name)}; id = {n}; fields := struct {{ {fields} }}; }};\n"
        for n, (name, fields) in enumerate(classes)
    )
    (folder / "metadata").write_text(HEAD % tracer + events)
    for number, packets in enumerate(streams):
        (folder / f"ch_{number}").write_bytes(b"".join(packets))
    return folder


def one_class(folder, fields, payloads, name="e", **options):
    events = [(0, START + n, payload) for n, payload in enumerate(payloads)]
    return write(folder, [(name, fields)], [[packet(0, 0, events)]], **options)


def write_big(folder, packets, discarded=lambda number: 0):
    def events(stream, number):
        counts = range(2000 * number + stream, 2000 * (number + 1), 2)
        return [(0, START + n, struct.pack("<Q", n) + b"s%d\0" % (n % 7)) for n in counts]

    streams = [[packet(s, p, events(s, p), discarded(p)) for p in range(packets)] for s in (0, 1)]
    return write(folder, [("count", "u64 n; string text;")], streams)


def command(*arguments, check=True):
    return subprocess.run([COMMAND, *arguments], check=check, capture_output=True, text=True)


def printed(*arguments):
    return [json.loads(line) for line in command("print", "--json", *arguments).stdout.splitlines()]


def answer(*arguments):
    run = command(*arguments, "--json", check=False)
    assert run.stdout, run.stderr
    return json.loads(run.stdout)


def payload(values):
    """A string ends in a zero, and a number takes 64 bits."""
    return b"".join(
        v.encode() + b"\0" if isinstance(v, str) else struct.pack("<q", v) for v in values
    )


def story(folder, classes, events, **options):
    """One packet for each CPU. `events` are (CPU, time, name, value...), and all fields are i64,
    or strings if their names end in `comm`."""
    names = list(classes)
    streams = [
        [packet(cpu, 0, [(names.index(n), t, payload(v)) for c, t, n, *v in events if c == cpu])]
        for cpu in range(1 + max(event[0] for event in events))
    ]
    declared = [
        (name, "".join(f"{'string' if f.endswith('comm') else 'i64'} {f};" for f in fields.split()))
        for name, fields in classes.items()
    ]
    return write(folder, declared, streams, **options)


def threaded(folder, classes, events):
    """A story whose events are (tid, time, name, value...)."""
    story(folder, classes, [(0, time, name, tid, *values) for tid, time, name, *values in events])
    metadata = folder / "metadata"
    metadata.write_text(
        metadata.read_text().replace(
            "event.header :=", "event.context := struct { i64 vtid; }; event.header :="
        )
    )
    return folder


KERNEL = {
    "sched_switch": "prev_comm prev_tid prev_state next_comm next_tid",
    "sched_wakeup": "comm tid",
}


def switch(cpu, time, old, new, state=1):
    return cpu, time, "sched_switch", f"t{old}", old, state, f"t{new}", new


def build(folder, source, *flags, language="c"):
    program = folder / "program"
    compiler = ["g++" if language == "c++" else "cc", "-x", language, "-", "-o", program, *flags]
    subprocess.run(compiler, input=source, text=True, check=True)
    return program
