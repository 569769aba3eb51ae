"""One run in a guest, recorded by lttng-modules and by ichno at once."""

from collections import defaultdict

import lttng_modules
import pytest
from probing import compiled, shell
from traces import answer, printed

pytestmark = [pytest.mark.slow, pytest.mark.guest, pytest.mark.spoils_guest]
GLOBS = "net_*,x86_exceptions_*,block_*"
SCRIPT = f"""
    lttng create --output=$PWD/theirs
    lttng enable-channel --kernel --subbuf-size=4M --num-subbuf=8 all
    lttng add-context --kernel --type=tid --type=pid
    lttng enable-event --kernel --channel=all 'sched_*,irq_*,x86_irq_vectors_*,{GLOBS}'
    lttng enable-event --kernel --channel=all --syscall --all
    $ICHNO record --sched --syscalls --kernel '{GLOBS}' -o ours -- sh -c 'lttng start; ./system; lttng stop --no-wait'
    lttng destroy
    kill $(cat daemon)"""
# lttng-modules cannot read a path whose page is not in memory yet, and gives it as empty.
UNREAD = {"syscall_entry_readlink"}


def of_the_program(trace):
    """By name, the fields of the events that its threads made between its `exec` and their ends."""
    events = printed(trace)
    [start] = [
        n
        for n, event in enumerate(events)
        if event["fields"].get("filename") == "./system" and "old_tid" in event["fields"]
    ]
    threads, found = {events[start]["fields"]["tid"]}, defaultdict(list)
    for event in events[start:]:
        # A wake-up concerns the thread that it wakes.
        is_wake = event["name"].startswith("sched_wak")
        if event["fields" if is_wake else "context"]["tid"] in threads:
            found[event["name"]].append(event["fields"])
            if event["name"] == "sched_process_fork":
                threads.add(event["fields"]["child_tid"])
            if event["name"] == "sched_process_exit":
                threads.remove(event["fields"]["tid"])
    return found


def test_the_same_events_and_fields(move_to, tmp_path):
    guest = move_to(lttng_modules.KERNEL)
    compiled(tmp_path, "system.c", "-O2", "-static")
    run = shell(lttng_modules.prepare(guest) + SCRIPT, tmp_path, timeout=600)
    guest.stop()
    assert run.returncode == 0, run.stdout + run.stderr
    assert answer("info", tmp_path / "theirs")["lost_events"] == 0
    ours, theirs = of_the_program(tmp_path / "ours"), of_the_program(tmp_path / "theirs")
    kinds = [
        "sched_switch",
        "sched_waking",
        "net_dev_queue",
        "syscall_entry_openat",
        "x86_exceptions_page_fault_user",
    ]
    assert set(kinds) <= ours.keys() & theirs.keys()
    # ichno names the calls that lttng-modules does not know.
    assert {
        name for name in theirs if name.startswith(("syscall_", "net_")) and "unknown" not in name
    } <= ours.keys()
    differences = {
        name: (ours[name], theirs[name])
        for name in ours.keys() & theirs.keys() - UNREAD
        if ours[name] != theirs[name]
    }
    assert differences == {}
