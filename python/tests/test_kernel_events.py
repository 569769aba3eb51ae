"""`ichno record --sched --syscalls --kernel`: what is kept, under which names, and what is not."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from causes import record
from needs import need_program
from probing import UNPRIVILEGED, compiled, ichno, needs_root, shell
from traces import answer, command, printed

pytestmark = pytest.mark.alone


@pytest.fixture
def system(tmp_path):
    return compiled(tmp_path, "system.c", "-O2")


def recorded(folder, *arguments, **options):
    run = ichno("record", "-o", "trace", *arguments, cwd=folder, **options)
    return run, printed(folder / "trace")


def fields_of(events, name):
    return [event["fields"] for event in events if event["name"] == name]


def test_system_calls_have_arguments_paths_and_results(machine, system, tmp_path):
    _, events = recorded(tmp_path, "--syscalls=openat,rename,getppid", "--", system)
    calls = [event for event in events if event["name"].startswith("syscall_")]
    assert {event["name"].split("_")[2] for event in calls} == {"openat", "rename", "getppid"}
    assert len(fields_of(calls, "syscall_exit_getppid")) == 7
    entry, exit_ = calls[-6:-4]
    assert (entry["fields"]["filename"], entry["fields"]["dfd"]) == ("/no/such/file", -100)
    assert exit_["fields"]["ret"] == -2
    assert fields_of(calls, "syscall_entry_rename") == [{"oldname": "saved", "newname": "renamed"}]


@pytest.mark.arm
def test_the_addresses_of_a_connection(machine, system, tmp_path):
    run, events = recorded(tmp_path, "--syscalls=connect,accept,pipe*", "--", system)
    connect, [accept] = (
        fields_of(events, "syscall_entry_connect")[-1],
        fields_of(events, "syscall_exit_accept"),
    )
    assert (connect["dport"], connect["v4addr"]) == (int(run.stdout), [127, 0, 0, 1])
    assert (accept["family"], accept["upeer_addrlen"], accept["v6addr"]) == (2, 16, [])
    assert fields_of(events, "syscall_exit_pipe2")[-1]["fildes"] == [
        accept["ret"] + 1,
        accept["ret"] + 2,
    ]


@needs_root
def test_the_counts_are_straces(system, tmp_path):
    words = [need_program("strace"), "-f", "-c", "-U", "name,calls", "-o", "counts", system]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    rows = [line.split() for line in (tmp_path / "counts").read_text().splitlines()[2:-2]]
    # The loader would otherwise make calls for ichno's own libraries.
    _, events = recorded(tmp_path, "--syscalls", "--no-lttng", "--", system)
    # strace counts a call when it returns.
    ends = [event["name"] for event in events if event["name"].startswith("syscall_exit_")]
    ours = Counter(name.removeprefix("syscall_exit_") for name in ends)
    # The child's return from `clone` is no call.
    ours["clone"] -= 1
    assert ours == {name: int(count) for name, count in rows}


@pytest.mark.parametrize(
    "before", [pytest.param([], marks=needs_root), UNPRIVILEGED], ids=["root", "user"]
)
def test_the_time_on_a_cpu_is_getrusages(before, tmp_path):
    run = record(tmp_path, "branch", ["--sched"], before=before)
    [thread] = [t for t in answer("sched", run.trace)["threads"] if t["name"] == "causes"]
    assert thread["cpu_ns"] == pytest.approx(run.cpu_ns, abs=run.cpu_ns / 20 + run.stolen_ns)


@pytest.mark.arm
def test_other_processes_are_left_out(machine, system, tmp_path):
    script = """./system 1000000000 & $ICHNO record --sched --syscalls -o trace -- ./system 11
        status=$?; kill $!; exit $status"""
    assert shell(script, tmp_path).returncode == 0
    events = printed(tmp_path / "trace")
    assert len(fields_of(events, "syscall_entry_getppid")) == 11
    own = {fork["child_tid"] for fork in fields_of(events, "sched_process_fork")}
    assert {e["context"]["tid"] for e in events if e["name"].startswith("syscall")} == own
    assert len(fields_of(events, "sched_process_exit")) == len(own) == 2


def test_any_tracepoint(machine, system, tmp_path):
    globs = "net_dev_queue,x86_exceptions_*,timer_hrtimer_*,signal_generate,inet_sock_set_state"
    run, events = recorded(tmp_path, "--kernel", globs, "--kernel=no_such_*", "--", system)
    assert "`no_such_*` matches no event" in run.stderr
    port = int(run.stdout)
    faults = fields_of(events, "x86_exceptions_page_fault_user")
    assert [fault["error_code"] for fault in faults if fault["address"] == 0x7700000000] == [6]
    assert fields_of(events, "timer_hrtimer_start")
    [signal] = [
        each for each in fields_of(events, "signal_generate") if each["task_comm"] == "system"
    ]
    assert signal["sig"] == 17
    assert port in {each["sk_sport"] for each in fields_of(events, "inet_sock_set_state")}
    packets = [json.dumps(each) for each in fields_of(events, "net_dev_queue")]
    assert f'"dest_port": {port}, "seq"' in packets[0]
    assert f'"source_port": {port}' in packets[1]


SERVER = """import socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
connection, _ = listener.accept()
while data := connection.recv(1): connection.send(data)"""
CLIENT = """import socket, time
connection = socket.create_connection(("127.0.0.1", int(input())))
for _ in range(50): connection.send(b"x"), connection.recv(1), time.sleep(0.002)"""


@needs_root
def test_the_packets_of_two_recordings_synchronize_their_clocks(tmp_path):
    sides = [
        f"$ICHNO record --kernel 'net_*' -o {name} -- {shlex.join([sys.executable, '-c', code])}"
        for name, code in [("a", SERVER), ("b", CLIENT)]
    ]
    assert shell(" | ".join(sides), tmp_path).returncode == 0
    # The client becomes another host, whose clock is five seconds ahead.
    metadata = tmp_path / "b/kernel/metadata"
    text = re.sub(r'hostname = "', 'hostname = "other-', metadata.read_text())
    text = re.sub(r'(name = "monotonic";\s+uuid = ")\w{8}', r"\g<1>00000000", text)
    metadata.write_text(re.sub(r"(?<=offset_s = )\d+", lambda old: str(int(old[0]) + 5), text))
    [moved] = answer("info", "--sync", tmp_path / "a/kernel", tmp_path / "b/kernel")["sync"]
    assert abs(abs(moved["offset_ns"]) - 5_000_000_000) <= moved["error_at_ends_ns"] < 5_000_000


@needs_root
def test_every_tracepoint_at_once(system, tmp_path):
    run, events = recorded(tmp_path, "--kernel=*", "--", system)
    assert len({event["name"] for event in events}) > 80
    # The kernel skips, and counts, a tracepoint that an interrupt hits inside that tracepoint's own program.
    findings = answer("check", tmp_path / "trace")["findings"]
    assert [found for found in findings if "/kernel/missed_" not in found["stream"]] == []
    assert sum(found["count"] for found in findings) < len(events) / 100
    assert ("skipped by the kernel" in run.stderr) == bool(findings)
    assert "--buffer-size" not in run.stderr


@pytest.mark.arm
def test_stacks_with_events(machine, system, tmp_path):
    _, events = recorded(tmp_path, "--stacks=fsync", "--", system)
    [stack] = [event for event in events if event["name"] == "ichno:stack"]
    [entry] = [event for event in events if event["name"] == "syscall_entry_fsync"]
    assert (stack["time_ns"], stack["fields"]) == (entry["time_ns"], {"event": entry["name"]})
    text = json.dumps(stack["context"]["stack"])
    assert 0 < text.index("fsync@") < text.index("save@") < text.index("main@")


def flooded(folder, system):
    options = ["--syscalls=getppid", "--buffer-size=64K"]
    return ichno("record", "-o", "trace", *options, "--", system, 1_000_000, cwd=folder)


@needs_root
def test_every_loss_is_counted(system, tmp_path):
    run = flooded(tmp_path, system)
    info = answer("info", tmp_path / "trace")
    calls = sum(count for name, count in info["by_name"].items() if "getppid" in name)
    assert info["lost_events"] > 0
    assert "raise --buffer-size" in " ".join(run.stderr.split())
    # The few events of the threads' lives may be among the lost.
    assert 0 <= calls + info["lost_events"] - 2_000_000 <= 6


@needs_root
def test_an_event_that_the_kernel_skipped_is_not_blamed_on_the_buffer(system, tmp_path):
    """No test can make the kernel skip one, so streams with losses get the name of those counts."""
    flooded(tmp_path, system)
    trace = tmp_path / "trace"
    assert answer("check", trace)["advice"][0].startswith("the buffer was full")
    for stream in list(trace.glob("kernel/channel0_*")):
        stream.rename(stream.with_name(f"missed_{stream.name}"))
    [advice] = answer("check", trace)["advice"]
    assert advice.startswith("the kernel skips an event")


@needs_root
@pytest.mark.parametrize("version", ["1.8", "2"])
def test_both_versions_read_alike(version, system, tmp_path):
    sources = ["--sched", "--syscalls", "--sample", "--kernel=net_*,block_*,timer_*", "-f", "save"]
    _, events = recorded(tmp_path, "--ctf", version, *sources, "--", system)
    assert fields_of(events, "sched_process_fork")[0]["_vtids_length"] == 1
    names = [event["name"] for event in events]
    assert (
        names.index("ichno:call") < names.index("syscall_entry_fsync") < names.index("ichno:return")
    )
    if version == "1.8":
        text = subprocess.check_output([need_program("babeltrace2"), tmp_path / "trace"], text=True)
        # Babeltrace 2.0 shows an earlier string in place of an empty one.
        ours = command("print", tmp_path / "trace").stdout.splitlines()
        assert len(text.splitlines()) == len(ours)
        assert {line for line in ours if '""' not in line} <= set(text.splitlines())


def test_without_privilege_system_calls_are_refused_before_the_program_runs(system, tmp_path):
    run = ichno(
        "record", "--syscalls", "-o", "t", system, before=UNPRIVILEGED, status=1, cwd=tmp_path
    )
    assert "sudo" in run.stderr or "root" in run.stderr
    assert not (tmp_path / "renamed").exists()


@pytest.mark.arm
def test_the_whole_machine_with_a_state_dump(guest, system, tmp_path):
    script = """(sleep 6; ./system 13; sleep 1; kill -INT $(cat recorder)) &
        sh -c 'echo $$ > recorder; exec "$@"' - $ICHNO record --all --sched --syscalls -o trace"""
    run = shell(script, tmp_path)
    assert run.returncode == 0, run.stderr
    events = printed(tmp_path / "trace")
    threads = {each["name"]: each for each in fields_of(events, "lttng_statedump_process_state")}
    assert (threads["init"]["tid"], threads["kthreadd"]["type"]) == (1, 1)
    assert len(fields_of(events, "syscall_exit_getppid")) >= 13
    assert {"system", "sleep"} <= {
        each["name"] for each in answer("sched", tmp_path / "trace")["threads"]
    }


@pytest.mark.arm
def test_a_kernel_without_btf(guest, tmp_path):
    hidden = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs no /sys/kernel/btf && exec "$@"',
        "-",
    ]
    run = record(tmp_path, "lock", before=hidden)
    assert "has no BTF" in run.summary
    # On a busy host, the guest's slowest requests are those that waited for a CPU.
    blocked = next(cause for cause in run.why()["causes"] if cause["state"] == "blocked")
    assert (blocked["syscall"], blocked["by"]["name"]) == ("futex", "flusher")
    assert "cache_get" in blocked["stack"]
    refused = ichno(
        "record", "--kernel=block_*", "-o", "t", "true", before=hidden, status=1, cwd=tmp_path
    )
    assert "CONFIG_DEBUG_INFO_BTF" in refused.stderr


def test_the_setting_that_forbids_perf_events_is_named(guest, tmp_path):
    script = """setting=/proc/sys/kernel/perf_event_paranoid
        sample() { setpriv --bounding-set=-all --inh-caps=-all $ICHNO record --sample -o $1 true; }
        echo 3 > $setting; sample refused && exit 9
        echo 2 > $setting; sample allowed"""
    run = shell(script, tmp_path)
    assert run.returncode == 0, run.stderr
    assert "sysctl kernel.perf_event_paranoid=2" in run.stderr


def test_only_this_kernels_tracepoints_are_offered(machine, system, tmp_path):
    """It has `hrtimer_init` or `hrtimer_setup`, by its version."""
    globs = "hrtimer_init,hrtimer_setup"
    run = ichno("record", "-o", "trace", "--kernel", globs, "--", system, cwd=tmp_path)
    assert len(re.findall("hrtimer_(init|setup)", run.stderr)) == 1, run.stderr
