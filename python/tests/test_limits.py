"""Input just past each stated limit, and far above the usual size, under a cap on memory and time.

`crates/*/tests` and `test_language.py` have the limits that are not here.
"""

import json
import os
import struct
import subprocess

import pytest
from traces import COMMAND, EXAMPLE, START, build, one_class, packet, threaded, write, write_big
from viewing import served

CAP = ["prlimit", f"--data={3 << 30}", "--cpu=60", "--nofile=1024"]


def capped(*arguments, status=0, **options):
    words = [*CAP, COMMAND, *map(str, arguments)]
    run = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert run.returncode == status, run.stderr[:2000]
    return run.stdout if status == 0 else run.stderr


def classes(folder, count=20_000):
    names = [(f"e{n}", f"u64 f{n};") for n in range(count)]
    events = [(0, START + n, bytes(8)) for n in range(9)]
    return write(folder, names, [[packet(0, 0, events)]]), 9


def streams(folder, count=5000):
    one = [[packet(n, 0, [(0, START + n, b""), (0, START + count + n, b"")])] for n in range(count)]
    return write(folder, [("e", "")], one), 2 * count


def threads(folder, count=40_000):
    ends = [(1 + n // 2, START + n, ["a_begin", "a_end"][n % 2]) for n in range(2 * count)]
    return threaded(folder, {"a_begin": "", "a_end": ""}, ends), 2 * count


def fields(folder, count=20_000):
    return one_class(folder, "".join(f"u8 f{n};" for n in range(count)), [bytes(count)] * 9), 9


def labels(folder, count=100_000):
    names = ", ".join(f"l{n}" for n in range(count))
    values = [struct.pack("<I", n) for n in range(count)]
    return one_class(folder, f"enum : u32 {{ {names} }} x;", values), count


def string(folder):
    return one_class(folder, "string s;", [b"x" * (20 << 20) + b"\0"] * 2), 2


def losses(folder, count=30_000):
    packets = [packet(0, n, [(0, START + 9 * n, b"")], discarded=n) for n in range(count)]
    return write(folder, [("e", "")], [packets]), count


def events(folder):
    return write_big(folder, packets=250), 500_000


@pytest.mark.parametrize(
    "make", [classes, streams, threads, fields, labels, string, losses, events]
)
def test_every_command_takes_a_large_trace(tmp_path, make):
    trace, count = make(tmp_path / "trace")
    assert (
        capped("print", trace).count("\n") == capped("print", "--json", trace).count("\n") == count
    )
    assert json.loads(capped("info", "--json", "--where", "cpu_id >= 0", trace))["events"] == count
    capped("check", trace, status=int(make is losses))
    [group] = json.loads(capped("latency", "--json", "--period", "*", trace))["groups"]
    assert group["count"] + group["set_aside"] == count - 1
    script = 'global n probe event("*") { n++ } probe end { print(n) }'
    assert capped("probe", "-e", script, "--trace", trace) == str(count)
    for form in ["parquet", "csv", "perfetto", "ctf"]:
        capped("export", "--to", form, "-o", tmp_path / form, trace)
    assert json.loads(capped("info", "--json", tmp_path / "ctf"))["events"] == count
    with served(trace) as server:
        [last] = server.ask("events", first=server.ask("outline")["events"] - 1, count=9)["rows"]
        assert server.ask("event", id=last["id"])["id"] == count - 1


LONG = {
    "statements": lambda n: "probe begin {" + "x++;" * n + "print(x) }",
    "locals": lambda n: (
        "probe begin {" + "".join(f"v{k + 1} = v{k} + 1;" for k in range(n)) + f"print(v{n}) }}"
    ),
    "globals": lambda n: (
        "".join(f"global g{k} = 1 probe begin {{ x += g{k} }}" for k in range(n))
        + "global x probe end { print(x) }"
    ),
    "functions": lambda n: (
        "".join(
            f"function f{k}() {{ return {k + 1} + (0 ? f{max(0, k - 1)}() : 0) }}" for k in range(n)
        )
        + f"probe begin {{ print(f{n - 1}()) }}"
    ),
    "aliases": lambda n: (
        "".join(f"probe a{k} = begin {{ y = 1 }} probe a{k} {{ x += y }}" for k in range(n))
        + "global x probe end { print(x) }"
    ),
    "events": lambda n: (
        'probe event("bench:tick") { y = $seq }' * n + f"probe end {{ print({n}) }}"
    ),
}


@pytest.mark.parametrize("kind", LONG)
def test_a_long_script_runs(kind):
    script = LONG[kind](50_000)
    assert capped("probe", "-", "--trace", EXAMPLE, input=script) == "50000"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (lambda: "#" * (16 << 20) + "\n", "limit of 16 MiB"),
        (lambda: "probe begin {" + ";" * (4 << 20) + "}", "limit"),
        (lambda: "global s probe begin { print(@hist_linear(s, 0, 126, 1)) }", "125"),
        (lambda: "probe begin" + ", begin" * 100_000 + "{}", "limit of 100000 probe points"),
        (lambda: "probe begin" + ", begin" * 4000 + "{" + "x;" * 1000 + "}", "limit of 4000000"),
        (lambda: "probe timer.us(99) {}", "100"),
        (lambda: "global a[3] probe begin { for (;; n++) a[n] = 1 }", "limit of 3 entries"),
    ],
)
def test_a_script_past_a_limit_is_refused(script, said):
    assert said in capped("probe", "-", input=script(), status=1)


def test_a_capture_past_a_limit_is_refused(tmp_path):
    source = "long g[99], **********p; void f(long *a) {} int main(void) { f(g); }"
    program = build(tmp_path, source, "-g")

    def probe(body, status=0):
        # Hits that are saved need a capture plan, so no routine can step in.
        saved = ["-o", tmp_path / "saved"] if status else []
        return capped(
            "probe",
            *saved,
            "-e",
            f'probe process.function("f").return {{ {body} }}',
            "--",
            program,
            status=status,
        )

    def reads(count, form):
        return "".join(f"print({form.format(n)});" for n in range(count))

    assert probe(reads(32, "$g[{}]")) == "0" * 32
    assert "at most 32 values" in probe(reads(33, "$g[{}]"), 1)
    assert probe(reads(4, "user_long(@entry($a + 8 * {}))")) == "0" * 4
    assert "at most 4" in probe(reads(5, "user_long(@entry(&$a[{}]))"), 1)
    choices = [f"if (tid() == {n}) q = &$g[{n}];" for n in range(8)]
    assert probe("q = &$g[9];" + "".join(choices[1:]) + "print(user_long(q))") == "0"
    assert "up to 8 ways" in probe("q = &$g[9];" + "".join(choices) + "print(user_long(q))", 1)


def test_endless_input_is_refused(tmp_path):
    assert "limit of 16 MiB" in capped("probe", "/dev/zero", status=1)
    trace = one_class(tmp_path, "u64 n; u8 all[n];", [struct.pack("<Q", 256 << 20)])
    with (trace / "ch_0").open("r+b") as stream:
        stream.seek(28)
        stream.write(struct.pack("<QQ", 8 << 30, 8 << 30))
        stream.truncate(1 << 30)
    assert "limit of 256 MiB" in capped("print", trace, status=1)
    os.truncate(trace / "metadata", (256 << 20) + 1)
    assert "limit of 256 MiB" in capped("print", trace, status=1)


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("floating_point { exp_dig = 20; mant_dig = 12; } f;", "past the limit of"),
        ("floating_point { exp_dig = 19; mant_dig = 238; } f;", "past the limit of"),
        ("integer { size = 8; align = 0x200000000; } f;", "past the limit of"),
        ("u8 f[18446744073709551616];", "64-bit"),
    ],
)
def test_metadata_past_a_limit_is_refused(tmp_path, field, said):
    assert said in capped("print", one_class(tmp_path, field, [bytes(64)]), status=1)


def test_analyses_stop_at_their_limits(tmp_path):
    names = {"a_begin": "k", "a_end": "k"}
    trace = threaded(tmp_path, names, [(1, n, "a_begin", n) for n in range((1 << 18) + 1)])
    assert "limit of 65536" in capped(
        "latency", "--period", "a_begin", "--by", "k", trace, status=1
    )
    for measure in [["--calls"], ["--from", "a_begin", "--to", "a_end", "--match", "k"]]:
        [group] = json.loads(capped("latency", "--json", *measure, trace))["groups"]
        assert group["without_end"] == (1 << 18) + 1
    with served(trace, "--from", "a_begin", "--to", "a_end") as server:
        outline = server.ask("outline")
        [thread] = outline["threads"]
        assert (thread["pairs"], thread["depths"][3:5]) == ([64], [256, 0])
        assert "deeper than 256" in outline["notes"][0][1]


def test_recording_stops_at_its_limits(tmp_path):
    for options, said in [
        (["--buffer-size", "4095"], "4 KiB to 1 GiB"),
        (["--buffer-size", (1 << 30) + 1], "GiB"),
        (["--max-size", (64 << 10) - 1], "64 KiB"),
        (["-e", "x" * (24 << 10)], "limit of 24 KiB"),
    ]:
        assert said in capped("record", "-o", tmp_path / "t", *options, "true", status=1)
        assert not list(tmp_path.glob("t/*"))
