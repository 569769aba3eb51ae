"""`ichno export --to ctf`."""

import subprocess

import pytest
from traces import EXAMPLE, START, answer, command, packet, printed, public, write, write_big


def babeltrace(trace):
    return subprocess.run(["babeltrace2", trace], capture_output=True, text=True, check=True)


def losses(trace):
    return [
        {**finding, "stream": 0, "message": 0} for finding in answer("check", trace)["findings"]
    ]


@pytest.mark.parametrize(
    "case",
    [None, "tc-ros2", "tc-perf-taskset2", "discarded-events", "lost-packets", "slow-paced-compact"],
)
def test_a_copy_reads_the_same(tmp_path, case):
    trace = public(case) if case else EXAMPLE
    command("export", "--to", "ctf", "-o", tmp_path / "1", trace)
    assert babeltrace(tmp_path / "1").stdout == babeltrace(trace).stdout
    command("export", "--to", "ctf", "--ctf", "2", "-o", tmp_path / "2", tmp_path / "1")
    assert (tmp_path / "2/metadata").read_text().startswith("\x1e")
    assert printed(tmp_path / "2") == printed(trace)
    assert losses(tmp_path / "2") == losses(trace)


def test_a_selection_keeps_its_events_and_losses(tmp_path, package):
    trace = write_big(tmp_path / "t", 5, discarded=lambda number: 5 * (number > 1))
    selection = package.open(trace, begin=START + 3000, end=START + 7000, where="n % 1000 == 0")
    with pytest.warns(package.LossWarning):
        assert selection.export("ctf", tmp_path / "out")["files"][0]["rows"] == 5
    assert [event["fields"]["n"] for event in printed(tmp_path / "out")] == list(
        range(3000, 7001, 1000)
    )
    assert losses(tmp_path / "out") == losses(trace)
    assert babeltrace(tmp_path / "out").stderr.count("discarded 5 events") == 2


def test_a_damaged_trace_becomes_sound_and_admits_the_hole(tmp_path):
    packets = [
        packet(0, n, [(0, time, b"\0") for time in times])
        for n, times in enumerate([(10, 30, 20, 40), (50, 60)])
    ]
    trace = write(tmp_path / "t", [("e", "u8 x;")], [[packets[0], packets[1][:-2]]])
    assert (
        command("export", "--to", "ctf", "-o", tmp_path / "out", trace, check=False).returncode == 1
    )
    assert [event["time_ns"] for event in printed(tmp_path / "out")] == [10, 20, 30, 40, 50]
    read = babeltrace(tmp_path / "out")
    assert (len(read.stdout.splitlines()), "discarded 1 packet" in read.stderr) == (5, True)
