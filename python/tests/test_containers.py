"""Traces as people pass them round: in archives, and as perf.data."""

import io
import random
import shutil
import subprocess
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import probing
import pytest
from needs import need_program
from traces import EXAMPLE, answer, build, command, printed

WORKER = """
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    if (fork() == 0) return 0;
    wait(0);
    for (int n = 0; n < 20; n++) usleep(1000);
    for (volatile long n = 0; n < 30000000; n++) {}
}"""


def archive(folder, kind):
    if kind != "zst":
        return Path(shutil.make_archive(folder / "packed", kind, EXAMPLE.parent, EXAMPLE.name))
    subprocess.run([need_program("zstd"), "-q", archive(folder, "tar")], check=True)
    return folder / "packed.tar.zst"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar", "zst"])
def test_an_archive_reads_as_its_folder_whatever_it_is_called(tmp_path, kind):
    packed = archive(tmp_path, kind).rename(tmp_path / "download")
    assert printed(packed) == printed(EXAMPLE)
    assert answer("info", packed)["traces"][0]["path"] == f"{packed}/trace"


def test_names_from_macos_and_windows_and_those_that_climb_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as packed:
        for file in filter(Path.is_file, EXAMPLE.iterdir()):
            packed.writestr(f"..\\run\\{file.name}", file.read_bytes())
            packed.writestr(f"__MACOSX/run/._{file.name}", b"\0\5\26\7")
    run = command("print", tmp_path / "t.zip")
    assert (run.stdout, run.stderr) == (command("print", EXAMPLE).stdout, "")
    assert [path.name for path in tmp_path.iterdir()] == ["t.zip"]


def test_a_cut_archive_gives_what_it_has_and_says_so(tmp_path, big):
    with tarfile.open(tmp_path / "t.tgz", "w:gz") as packed:
        for name in ("metadata", "ch_0", "ch_1"):
            packed.add(big / name, name)
    whole = (tmp_path / "t.tgz").read_bytes()
    (tmp_path / "t.tgz").write_bytes(whole[: len(whole) * 3 // 4])
    run = command("info", tmp_path / "t.tgz", check=False)
    assert run.returncode == 1
    assert "the archive is damaged" in run.stderr
    assert 100_000 < answer("info", tmp_path / "t.tgz")["events"] < 200_000


def test_files_that_hold_no_trace_or_too_much_are_refused(tmp_path):
    huge = tarfile.TarInfo("trace/ch_0")
    huge.size = 1 << 40
    empty = io.BytesIO()
    with zipfile.ZipFile(empty, "w") as packed:
        packed.writestr("notes.txt", "nothing")
    for content, cause in [
        (huge.tobuf(tarfile.GNU_FORMAT), "limit of 64 GiB"),
        (empty.getvalue(), "no trace found"),
        (b"hello", "give the folder"),
    ]:
        (tmp_path / "file").write_bytes(content)
        run = command("info", tmp_path / "file", check=False)
        assert run.returncode == 1
        assert cause in run.stderr


def perf(words, folder):
    run = probing.execute(["sh", "-c", f"{need_program('perf')} {words}"], 300, cwd=folder)
    assert run.returncode == 0, run.stderr
    return run.stdout


def samples(path):
    found = [event for event in printed(path) if not event["name"].startswith("perf_")]
    return Counter((e["fields"]["perf_tid"], e["time_ns"], e["name"]) for e in found)


def by_perf(name, folder):
    lines = perf(f"script -G --ns -F tid,time,event -i - <{name}" if "pipe" in name else
                 f"script -G --ns -F tid,time,event -i {name}", folder)  # fmt: skip
    rows = map(str.split, lines.splitlines())
    return Counter(
        (int(tid), int(time[:-1].replace(".", "")), event[:-1]) for tid, time, event in rows
    )


def from_first(found):
    first = min(time for _, time, _ in found)
    return {(tid, time - first, name): count for (tid, time, name), count in found.items()}


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perf")
    record = f"record -q -N -e cpu-clock:u,task-clock:u -g {{}} {build(folder, WORKER)}"
    perf(record.format("-o plain"), folder)
    perf(record.format("-z --sample-cpu -o compressed"), folder)
    perf(record.format("-o -") + " >pipe", folder)
    return folder


@pytest.mark.parametrize("name", ["plain", "compressed", "pipe"])
def test_perf_data_has_the_samples_that_perf_finds(sampled, name):
    found = samples(sampled / name)
    assert found == by_perf(name, sampled)
    assert len(found) > 20


def test_damaged_perf_data_is_reported_and_never_crashes(sampled, tmp_path):
    whole, dice, path = (sampled / "plain").read_bytes(), random.Random(1), tmp_path / "perf.data"
    path.write_bytes(
        whole[:48] + bytes(8) + whole[56 : int.from_bytes(whole[40:48], "little") + 6000]
    )
    run = command("info", path, check=False)
    assert (run.returncode, "did not finish" in run.stderr) == (1, True)
    assert answer("info", path)["events"] > 0
    for _ in range(150):
        damaged = bytearray((sampled / dice.choice(["plain", "compressed", "pipe"])).read_bytes())
        for _ in range(8):
            damaged[dice.randrange(8, dice.choice([500, 3000, len(damaged)])) % len(damaged)] = (
                dice.choice(b"\0\1\x80\xff")
            )
        path.write_bytes(damaged)
        run = command("latency", "--calls", path, check=False)
        assert run.returncode in (0, 1), run.stderr


def test_tracepoints_in_perf_data_give_threads_waits_and_system_calls(guest, tmp_path):
    guest.share(Path(need_program("perf")))
    program = build(tmp_path, WORKER.replace("30000000", "0"))
    probing.shell("mount -t tracefs tracefs /sys/kernel/tracing", tmp_path)
    kinds = "sched:sched_switch,sched:sched_waking,sched:sched_process_exec,raw_syscalls:*"
    # Under emulation the scheduler's clock, which is perf's default, can stand still for a tick.
    options = "-q -N -B --no-bpf-event -a -m 1024 -k CLOCK_MONOTONIC"
    perf(f"record {options} -e '{kinds}' -o perf.data {program}", tmp_path)
    data = tmp_path / "perf.data"
    # With a named clock, ichno gives the time of day.
    assert from_first(samples(data)) == from_first(by_perf("perf.data", tmp_path))

    [execution] = printed("-e", "*exec", data)
    assert execution["fields"]["filename"] == str(program)
    threads = [t for t in answer("sched", data)["threads"] if t["name"] == "program"]
    parent = next(t for t in threads if t["tid"] == execution["fields"]["pid"])
    assert len(threads) == 2
    assert parent["earlier_names"][-1].startswith("perf")
    assert parent["wakeup"]["count"] >= 20
    own = f"--where=perf_tid == {parent['tid']}"
    groups = {g["key"]["syscall"]: g for g in answer("latency", "--syscalls", own, data)["groups"]}
    assert groups["clock_nanosleep"]["count"] == 20
    assert groups["clock_nanosleep"]["min_ns"] >= 1_000_000
    assert (groups["exit_group"]["count"], groups["exit_group"]["without_end"]) == (0, 1)
