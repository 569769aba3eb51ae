"""Makes the traces in `examples/` that the manual reads: `make_examples.py NAME...`.

A recording differs each time, so the manual's output must then be copied anew.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from robots import MS, US, Host, Node
from test_hosts import two_hosts
from test_rtos import Board, inversion
from traces import COMMAND, ROOT, command

EXAMPLES = ROOT / "examples"


def run(line, work):
    settings = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-e", "-c", line], cwd=work, env=settings, check=True)


def anonymize(folder, work):
    """Takes the recording machine's name, kernel release and paths out of the metadata."""
    for metadata in folder.rglob("metadata"):
        text = metadata.read_text().replace(str(work), "/opt/demo")
        text = re.sub(r'hostname = ".*"', 'hostname = "demo"', text)
        text = re.sub(r"\tkernel_(release|version) = .*\n", "", text)
        metadata.write_text(text)
    for index in list(folder.rglob("index")):
        shutil.rmtree(index)
    return folder


def hide_bystanders(folder):
    """The kernel's events name the machine's other threads, and the files that were opened."""
    text = command("print", folder).stdout
    names = set(re.findall(r'(?:comm|procname) = "([^"]+)"', text))
    own = re.compile(r"server|ichno|swapper|kworker|ksoftirqd|migration|rcu_")
    # A replacement has the length of the original, so that every packet keeps its size.
    changes = {
        f"{n}\0": "other".ljust(len(n), "_")[: len(n)] + "\0" for n in names if not own.match(n)
    }
    changes["/tmp/ichno-0/"] = "/opt/demo/so/"
    for stream in folder.glob("kernel/channel*"):
        data = stream.read_bytes()
        for old, new in changes.items():
            data = data.replace(old.encode(), new.encode())
        stream.write_bytes(data)


def pack(folder, into=EXAMPLES):
    def without_owner(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(into / f"{folder.name}.tar.xz", "w:xz") as archive:
        for child in sorted(folder.iterdir()):
            archive.add(child, child.name, filter=without_owner)


def copy(folder):
    shutil.rmtree(EXAMPLES / folder.name, ignore_errors=True)
    shutil.copytree(folder, EXAMPLES / folder.name)


def slow(work):
    """The README's recording, which needs root. Its priority keeps other work out of the way."""
    run(f"cc -O2 -pthread {EXAMPLES}/c/server.c -o server", work)
    options = "--sched --syscalls --sample -f '*_request,cache_*@server'"
    run(f"nice -n -20 ichno record {options} -o slow -- ./server", work)
    hide_bystanders(work / "slow")
    pack(anonymize(work / "slow", work))


def runs(work):
    """Three short runs of the server, and three in which `render_reply` does twice the work."""
    old = (EXAMPLES / "c/server.c").read_text().replace("REQUESTS = 400", "REQUESTS = 60")
    new = old.replace("20 + 2 * size", "40 + 4 * size")
    for number in "123":
        for side, source in [("before", old), ("after", new)]:
            (work / "server.c").write_text(source)
            run("cc -O2 -pthread server.c -o server", work)
            options = f"-f parse_request,render_reply -o {side}/{number}"
            run(f"nice -n -20 ichno record {options} -- ./server", work)
            (EXAMPLES / side).mkdir(exist_ok=True)
            pack(anonymize(work / side / number, work), into=EXAMPLES / side)


def lossy(work):
    run("ichno sdk --prefix sdk", work)
    flags = "$(PKG_CONFIG_PATH=sdk/lib/pkgconfig pkg-config --cflags --libs ichno)"
    run(f"cc -O2 {EXAMPLES}/c/burst.c {flags} -o burst", work)
    run("ichno record --buffer-size 4K -o lossy -- ./burst", work)
    copy(anonymize(work / "lossy", work))


def ros2(work):
    """Generated: a lidar, a planner that is slow at every 20th scan, and a motor driver."""
    chance = random.Random(1)
    host = Host()
    lidar = Node(host, 101, "lidar")
    planner = Node(host, 102, "planner")
    motors = Node(host, 103, "motors")
    timer = lidar.timer(50 * MS)
    scan_out = lidar.publisher("/scan")
    scan_in = planner.subscription("/scan")
    speed_out = planner.publisher("/cmd_vel")
    speed_in = motors.subscription("/cmd_vel")
    for number in range(1, 101):
        time = number * 50 * MS + chance.randrange(40 * US, 90 * US)
        lidar.call(timer, time, chance.randrange(300 * US, 400 * US))
        stamp = lidar.publish(scan_out, time + 280 * US)
        time += chance.randrange(450 * US, 600 * US)
        planning = chance.randrange(2 * MS, 3 * MS) * (10 if number % 20 == 0 else 1)
        planner.receive(scan_in, stamp, time, planning)
        stamp = planner.publish(speed_out, time + planning - 20 * US)
        time += planning + chance.randrange(100 * US, 200 * US)
        motors.receive(speed_in, stamp, time, chance.randrange(50 * US, 80 * US))
    pack(host.save(work / "ros2"))


def zephyr(work):
    """Generated: a priority inversion, in the events of Zephyr's CTF backend."""
    board = Board()
    inversion(board, {"high": 1, "medium": 5, "low": 9})
    copy(board.save(work / "zephyr"))


def hosts(work):
    """Generated: questions and replies between two hosts, whose clocks are 80 ms apart."""
    copy(two_hosts(work / "hosts", 80 * MS))


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in [slow, runs, lossy, ros2, zephyr, hosts]}
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            makers[name](Path(scratch))
