"""Runs SystemTap's own examples unchanged, in a guest, beside a program that provokes their probes."""

import re
import shutil
from pathlib import Path

import pytest
from guests import QUICK_KERNEL
from needs import lack
from probing import compiled, shell
from systemtap_examples import ARGUMENTS, IDLE, REFUSED, RUNS, Figure
from traces import ROOT

EXAMPLES = Path("/usr/share/systemtap/examples")
REASONS = {name: reason for reason, names in REFUSED.items() for name in names.split()}
# One or two of each family run in the quick suite.
QUICK = {
    "io/ioblktime",
    "io/iodevstats",
    "memory/pfaults",
    "network/tcp_connections",
    "process/rlimit_nofile",
    "process/sig_by_proc",
    "process/strace",
    "profiling/pf4",
}
PREPARE = """
[ -e /bin/stap ] || ln -s $ICHNO /bin/stap
if [ ! -e /mnt/data ]; then
  insmod /spare/loop.ko
  mkdir -p /mnt /groups /dev/pts
  for number in 0 1; do
    truncate -s 32M /disk$number
    losetup /dev/loop$number /disk$number
  done
  mke2fs /dev/loop0 >/dev/null
  mount -t ext4 /dev/loop0 /mnt
  mount -t devpts pts /dev/pts
  mount -t cgroup2 groups /groups
  echo +memory >/groups/cgroup.subtree_control
  mkdir /groups/small
  echo 8M >/groups/small/memory.max
  echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
  echo 2 >/proc/sys/vm/nr_hugepages
  printf '#!/bin/sh\\nexec /lib64/ld-linux-x86-64.so.2 --list "$1"' >/bin/ldd
  chmod +x /bin/ldd
  touch /mnt/data
fi
INODE=$(stat -c %i /mnt/data)
"""
# The chores end with a pause, in which the script's file is read.
READ_FILE = """
until grep -qs nanosleep /proc/$(pidof chores)/wchan || ! kill -0 $!; do sleep 0.2; done
sleep 0.4
cat /tmp/ichno-procfs-*/{}
"""


@pytest.fixture(scope="module")
def chores(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("chores"), "chores.c", "-g", "-O1")


@pytest.fixture
def run_example(move_to, chores, tmp_path):
    if not EXAMPLES.exists():
        lack("programs", "systemtap-doc is not installed")
    guest = move_to(QUICK_KERNEL)
    shutil.copy(chores, tmp_path)

    def run(name, arguments, chores="", after=""):
        script = EXAMPLES / f"{name}.stp"
        guest.share(script.parent)
        command = f"SCRIPT={script}; stap $SCRIPT {arguments} -c './chores {chores}'"
        return shell(f"{PREPARE}{command} &\n{after}\nwait $!", tmp_path)

    return run


def cases(names):
    slow = [pytest.mark.slow]
    return [pytest.param(name, marks=[] if name in QUICK else slow) for name in names]


@pytest.mark.guest
@pytest.mark.parametrize("name", cases(RUNS))
def test_an_example_prints_what_it_should(name, run_example):
    wanted = RUNS[name]
    after = READ_FILE.format(wanted.file) if wanted.file else ""
    run = run_example(name, wanted.arguments, wanted.chores, after)
    assert run.returncode == 0, run.stderr
    pattern = wanted.expected.replace(" ?", r"\s*").replace(" ", r"\s+")
    assert re.search(pattern, run.stdout + run.stderr), run.stdout[:3000] + run.stderr


@pytest.mark.guest
@pytest.mark.parametrize("name", cases(IDLE))
def test_an_example_that_cannot_be_provoked_starts(name, run_example):
    run = run_example(name, ARGUMENTS.get(name, ""))
    assert run.returncode == 0, run.stderr


@pytest.mark.guest
@pytest.mark.parametrize("name", cases(REASONS))
def test_an_example_is_refused_with_its_reason(name, run_example):
    run = run_example(name, ARGUMENTS.get(name, ""))
    assert (run.returncode, run.stdout) == (1, "")
    assert re.search(REASONS[name], run.stderr), run.stderr


def test_every_example_is_accounted_for_as_the_manual_says():
    if not EXAMPLES.exists():
        lack("programs", "systemtap-doc is not installed")
    names = [str(path.relative_to(EXAMPLES).with_suffix("")) for path in EXAMPLES.rglob("*.stp")]
    assert sorted([*RUNS, *IDLE, *REASONS]) == sorted(names)
    manual = (ROOT / "docs/kernel-scripts.md").read_text().split("## SystemTap's examples")[1]
    counts = [len(RUNS), len(IDLE), *(len(group.split()) for group in REFUSED.values())]
    assert list(map(int, re.findall(r"^\| (\d+) \|", manual, re.MULTILINE))) == counts
    assert f"{sum(isinstance(run, Figure) for run in RUNS.values())} of them" in manual
