"""Programs that were built with the first release's tracer are recorded by this one."""

import os
import shutil
import subprocess
from collections import defaultdict

import pytest
from needs import lack, need_program
from probing import ichno
from traces import ROOT, answer, printed
from watching import with_tracepoints

RELEASE = "e19f756"
FOLDER = ROOT / "target" / f"release-{RELEASE}"
SOURCES = ["crates/ichno-ring", "crates/ichno-tracer", "crates/ichno-preload/shim", "examples/c"]
# The release's own manifests would fetch the dependencies of its whole workspace.
WORKSPACE = """[workspace]
members = ["crates/ichno-tracer"]
resolver = "3"
[profile.release]
panic = "abort"
"""
PACKAGE = """[package]
name = "{name}"
version = "0.1.0"
edition = "2024"
[dependencies]
libc = "0.2"
"""
TRACER_EXTRAS = """ichno-ring.path = "../ichno-ring"
[features]
c-api = []
late-attach = []
tracing = []
"""
THREADS = 3
each_mode = pytest.mark.parametrize("mode", ["discard", "block", "overwrite"])
each_build = pytest.mark.parametrize("build", ["rust", "c", "c-no-lttng"])


def unpack_release():
    words = [need_program("git"), "-C", ROOT, "archive", RELEASE, *SOURCES]
    archive = subprocess.run(words, capture_output=True, check=False)
    if archive.returncode != 0:
        lack("programs", f"the checkout's history lacks the release {RELEASE}")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", FOLDER], input=archive.stdout, check=True)
    (FOLDER / "Cargo.toml").write_text(WORKSPACE)
    (FOLDER / "crates/ichno-ring/Cargo.toml").write_text(PACKAGE.format(name="ichno-ring"))
    manifest = PACKAGE.format(name="ichno-tracer") + TRACER_EXTRAS
    (FOLDER / "crates/ichno-tracer/Cargo.toml").write_text(manifest)


def cargo(verb, *options):
    words = [
        need_program("cargo"),
        verb,
        "--quiet",
        "--release",
        "--package=ichno-tracer",
        *options,
    ]
    settings = os.environ | {"CARGO_TARGET_DIR": str(FOLDER / "target")}
    subprocess.run(words, cwd=FOLDER, env=settings, check=True)


def build_sdk(sdk):
    """Links libichno as the release's `build.rs` did."""
    cargo("rustc", "--lib", "--crate-type=staticlib", "--features=c-api")
    shutil.copytree(FOLDER / "crates/ichno-tracer/include", sdk / "include")
    (sdk / "lib").mkdir()
    words = ["cc", "-shared", "-s", "-static-libgcc", "-pthread", "-o", sdk / "lib/libichno.so.1"]
    words += ["-Wl,-soname,libichno.so.1,-z,nodelete,-z,now,-z,defs,--gc-sections"]
    words += ["-Wl,--version-script=crates/ichno-preload/shim/exports.map,--undefined=ichno_attach"]
    subprocess.run([*words, "target/release/libichno_tracer.a", "-ldl"], cwd=FOLDER, check=True)
    (sdk / "lib/libichno.so").symlink_to("libichno.so.1")


@pytest.fixture(scope="module")
def old_programs(tmp_path_factory):
    """The commands by language and example."""
    sdk = FOLDER / "sdk"
    if not (sdk / "lib/libichno.so").exists():
        unpack_release()
        cargo("build", "--example=ticks", "--example=robot")
        build_sdk(sdk)
    folder = tmp_path_factory.mktemp("old")
    return {
        ("rust", "ticks"): FOLDER / "target/release/examples/ticks",
        ("rust", "robot"): FOLDER / "target/release/examples/robot",
        ("c", "ticks"): with_tracepoints(folder, "ticking.c", sdk),
        ("c", "robot"): with_tracepoints(folder, FOLDER / "examples/c/robot.c", sdk),
    }


@pytest.fixture
def record(old_programs, build, mode, tmp_path):
    def run(example, *arguments, options=()):
        language = build.split("-")[0]
        # Without the preloaded library, the old libichno itself writes to the buffers.
        if build.endswith("no-lttng"):
            options = [*options, "--no-lttng"]
        program = old_programs[language, example]
        ichno("record", "-o", tmp_path, "--mode", mode, *options, "--", program, *arguments)
        return printed(tmp_path)

    return run


def numbers_by_thread(events):
    numbers = defaultdict(list)
    for event in events:
        assert event["name"] == "example:tick"
        numbers[event["context"]["vtid"]].append(event["fields"]["seq"])
    return list(numbers.values())


@each_build
@each_mode
def test_every_kind_of_field(record):
    found = [(event["name"], event["fields"]) for event in record("robot")]
    names = ["robot:cycle_begin", "robot:scan", "robot:motor", "robot:cycle_end"]
    assert [name for name, _ in found] == [*names, *names, "robot:fault"]
    for cycle in range(2):
        begin, scan, motor, end = (fields for _, fields in found[4 * cycle : 4 * cycle + 4])
        assert (begin, end) == ({"number": cycle}, {})
        assert (scan["sensor"], scan["pose"]) == ("lidar", [1.5, -2.0])
        assert scan["distances"] == [0.1, 1.1][: cycle + 1]
        assert motor == {"state": {"value": 1, "labels": ["Moving"]}, "loop": 1}
    fault = found[-1][1]
    assert fault["state"] == {"value": -1, "labels": ["Fault"]}
    assert (fault["code"], fault["reply"]) == (0x1F, [1, 255])


@each_build
@each_mode
def test_every_event_of_every_thread(record, tmp_path):
    assert numbers_by_thread(record("ticks", THREADS, 5000)) == [list(range(5000))] * THREADS
    assert answer("check", tmp_path)["findings"] == []


@each_build
@each_mode
def test_a_full_buffer(record, mode, tmp_path):
    count = 10_000
    events = record("ticks", THREADS, count, options=["--buffer-size=16K"])
    assert len(events) + answer("info", tmp_path)["lost_events"] == THREADS * count
    threads = numbers_by_thread(events)
    assert len(threads) == THREADS
    for numbers in threads:
        if mode == "block":
            assert numbers == list(range(count))
        elif mode == "overwrite":
            assert numbers == list(range(count - len(numbers), count))
            assert len(numbers) < count
        else:
            assert numbers == sorted(set(numbers) & set(range(count)))
            assert numbers[0] == 0
