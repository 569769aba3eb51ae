"""The traces that the benchmarks read."""

import os
import random
import struct
import subprocess
import sys
from pathlib import Path

from .measure import ICHNO, ROOT, Command, output

PACKET_HEADER = struct.Struct("<IIQQQQQQQI")

KERNEL_METADATA = """/* CTF 1.8 */
typealias integer { size = 32; align = 8; } := u32;
typealias integer { size = 64; align = 8; } := u64;
trace {
    major = 1; minor = 8; byte_order = le;
    packet.header := struct { u32 magic; u32 stream_id; u64 stream_instance_id; };
};
env { hostname = "bench"; tracer_name = "lttng-modules"; tracer_major = 2; tracer_minor = 13; };
clock { name = monotonic; freq = 1000000000; offset_s = 1700000000; };
stream {
    id = 0;
    packet.context := struct {
        u64 timestamp_begin; u64 timestamp_end; u64 content_size; u64 packet_size;
        u64 packet_seq_num; u64 events_discarded; u32 cpu_id;
    };
    event.header := struct {
        enum : integer { size = 16; align = 8; } { compact = 0 ... 65534, extended = 65535 } id;
        variant <id> {
            struct { u32 timestamp; } compact;
            struct { u32 id; u64 timestamp; } extended;
        } v;
    } align(8);
};
"""

FIELDS = {
    "int": "integer {{ size = 32; align = 8; signed = 1; }} _{};",
    "long": "u64 _{};",
    "pointer": "integer {{ size = 64; align = 8; base = 16; }} _{};",
    "comm": "integer {{ size = 8; align = 8; encoding = UTF8; }} _{}[16];",
    "path": "string _{};",
}
FIELD_WEIGHTS = [8, 6, 3, 2, 1]


def build_workload(folder: Path) -> Path:
    source, program = ROOT / "bench/workload", folder / "workload"
    libraries = ["-llttng-ust", "-lpthread"]
    output(["cc", "-O2", f"-I{source}", source / "workload.c", "-o", program, *libraries])
    return program


def record_with_lttng(trace: Path, contexts: str, command: Command) -> str:
    return output([ROOT / "scripts/lttng-record", trace, contexts, *command])


def record_benchmark(folder: Path, times: int = 1) -> Path:
    """Ten million events of five kinds from two threads, or `times` as many."""
    trace = folder / f"trace-{times}"
    command: Command = [build_workload(folder), "mix", "2", str(5_000_000 * times)]
    record_with_lttng(trace, "vpid,vtid,procname", command)
    return trace


# Every event of the kernel, with the contexts that people usually add, while files and pipes are used.
KERNEL_RECORDING = """
    lttng create --output=$PWD/trace
    lttng enable-channel --kernel --subbuf-size=4M --num-subbuf=16 all
    lttng add-context --kernel --type=pid --type=tid --type=procname
    lttng enable-event --kernel --channel=all --all
    lttng start
    until [ $(du -sm trace | cut -f 1) -ge 400 ]; do
        find /sys /proc/self/ -type f | head -n 3000 | xargs ls -l | gzip | wc -c
        dd if=/dev/zero bs=512 count=5000 | cat >/tmp/file
    done >/dev/null 2>&1
    lttng destroy
    kill $(cat daemon)"""


def record_kernel(folder: Path) -> Path:
    """A real trace of lttng-modules, from an emulated guest."""
    home = folder / "kernel"
    home.mkdir()
    words: Command = [sys.executable, "-B", ROOT / "python/tests/lttng_modules.py", home]
    settings = os.environ | {"ICHNO_COMMAND": str(ICHNO)}
    subprocess.run([*words, KERNEL_RECORDING], env=settings, check=True)
    return home / "trace"


def field_bytes(kind: str, rng: random.Random) -> bytes:
    if kind == "int":
        return struct.pack("<i", rng.getrandbits(rng.randint(1, 16)) - 1)
    if kind == "long":
        return struct.pack("<Q", rng.getrandbits(rng.randint(1, 40)))
    if kind == "pointer":
        return struct.pack("<Q", 0xFFFF8800_00000000 + rng.getrandbits(32))
    if kind == "comm":
        return rng.choice([b"swapper/0", b"kworker/1:2", b"bash", b"Xorg"]).ljust(16, b"\0")
    return b"/usr/lib/lib%d.so\0" % rng.getrandbits(12)


def write_kernel_like(trace: Path, streams: int, packets: int, events_per_packet: int) -> None:
    """A trace laid out as lttng-modules does, in which 600 event classes come in random order."""
    rng = random.Random(1)
    classes = [rng.choices(list(FIELDS), FIELD_WEIGHTS, k=rng.randint(1, 7)) for _ in range(600)]
    text = KERNEL_METADATA
    for number, kinds in enumerate(classes):
        fields = " ".join(FIELDS[kind].format(f"{kind}{n}") for n, kind in enumerate(kinds))
        text += f'event {{ name = "event_{number}"; id = {number}; stream_id = 0;\n'
        text += f"    fields := struct {{ {fields} }}; }};\n"
    trace.mkdir()
    (trace / "metadata").write_text(text)

    # A packet lasts one wrap of the short timestamp, so its events can be used again in the next.
    wrap, bodies = 1 << 32, []
    weights = [1 / (rank + 1) for rank in range(len(classes))]
    for _ in range(min(streams, 61)):
        times = sorted(rng.sample(range(wrap), events_per_packet))
        numbers = rng.choices(range(len(classes)), weights, k=events_per_packet)
        events = (
            struct.pack("<HI", number, time)
            + b"".join(field_bytes(k, rng) for k in classes[number])
            for number, time in zip(numbers, times, strict=True)
        )
        bodies.append(b"".join(events))
    for stream in range(streams):
        with (trace / f"channel0_{stream}").open("wb") as file:
            for number in range(packets):
                body = bodies[(stream + number) % len(bodies)]
                bits, begin = 8 * (PACKET_HEADER.size + len(body)), number * wrap
                context = (begin, begin + wrap, bits, bits, number, 0, stream)
                file.write(PACKET_HEADER.pack(0xC1FC1FC1, 0, stream, *context) + body)
