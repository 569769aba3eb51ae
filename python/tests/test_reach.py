"""Attaching where the machine has a say: Yama, other users, cgroups, and all of the kernel."""

import shutil
from pathlib import Path

import pytest
from probing import shell
from running import each_tracer, values
from traces import printed

AS_USER = """user() { id=$1; shift; setpriv --reuid=$id --regid=$id --clear-groups "$@"; }
    chmod 1777 . /tmp /dev/shm
    for folder in $PWD $ICHNO; do
        while [ $folder != / ]; do chmod a+rx $folder; folder=$(dirname $folder); done
    done"""
# The server ticks on its own until the script ends.
SERVE = """mkfifo orders
    {} <orders >answers &
    exec 3>orders; echo pace 1 2000 >&3
    until grep -q ok answers; do sleep 0.1; done"""


@pytest.fixture
def run(guest, servers, tmp_path):
    for tracer, program in servers.items():
        shutil.copy(program, tmp_path / tracer)

    def run(script):
        # Other users need the library in that folder too.
        opened = f"chmod a+rx {servers['own'].parent}"
        done = shell(f"set -e\n{AS_USER}\n{opened}\n{script}", tmp_path, timeout=240)
        assert done.returncode == 0, done.stderr
        return done

    return run


def assert_unbroken(trace):
    numbers = values(trace)
    assert numbers == list(range(numbers[0], numbers[-1] + 1)), trace


@each_tracer
@pytest.mark.arm
def test_its_own_user_attaches_under_yama_and_no_other_does(run, tracer, tmp_path):
    command = f"user 1000 $ICHNO env -f work -- ./{tracer}"
    done = run(f"""trap 'echo 0 >/proc/sys/kernel/yama/ptrace_scope' EXIT
        echo 1 >/proc/sys/kernel/yama/ptrace_scope
        {SERVE.format(command)}
        pid=$(pidof {tracer})
        echo 2 >/proc/sys/kernel/yama/ptrace_scope
        user 1001 $ICHNO record -x $pid --for 1s -o stranger 2>refusal || true
        user 1001 $ICHNO session create s -o strangers-session
        user 1001 $ICHNO session start
        user 1000 $ICHNO record -x $pid --for 3s -f work -o mine
        user 1001 $ICHNO session destroy""")
    assert_unbroken(tmp_path / "mine")
    assert printed(tmp_path / "mine", "-e", "ichno:return") != [], done.stderr
    assert "another user's" in (tmp_path / "refusal").read_text()
    assert printed(tmp_path / "strangers-session") == []


def test_a_target_is_a_cgroup_or_a_unit(run, tmp_path):
    group = Path("/sys/fs/cgroup/system.slice/robot.service")
    run(f"""mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
        mkdir -p {group}
        (echo pace 1 2000; sleep 60) | ./own >/dev/null &
        {SERVE.format("./own")}
        echo $! >{group}/cgroup.procs; echo $! >member
        $ICHNO record -x robot.service --for 2s -o unit
        $ICHNO record -x {group.parent} --for 2s --sched -o group""")
    for name in ["unit", "group"]:
        assert_unbroken(tmp_path / name)
        pids = {event["context"]["vpid"] for event in printed(tmp_path / name, "-e", "app:tick")}
        assert pids == {int((tmp_path / "member").read_text())}


def test_lttng_records_the_kernel(run, tmp_path):
    done = run("""eval "$($ICHNO env)"
        lttng list -k | grep -x sched_switch
        lttng list -k --syscall | grep -x openat
        lttng create s -o trace
        trap 'lttng destroy' EXIT
        lttng enable-event -k sched_process_exec
        lttng enable-event -k --syscall openat,mkdir --filter 'pathname == "made-*"'
        lttng add-context -k -t tid -t pid
        lttng start
        mkdir made-1 other
        /usr/bin/env true
        lttng stop
        mkdir made-2
        user 1000 $ICHNO lttng list -k 2>&1 || true""")
    assert values(tmp_path / "trace", "syscall_entry_mkdir", "pathname") == ["made-1"]
    assert "/usr/bin/env" in values(tmp_path / "trace", "sched_process_exec", "filename")
    assert "CAP_" in done.stdout
