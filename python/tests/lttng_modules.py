"""Builds lttng-modules for a guest's kernel. They are never loaded on this machine."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from debian import unpacked
from guest_image import MEMBERS, PACKAGES
from guests import Guest
from needs import need_program
from traces import ROOT

KERNEL = "6.1-cloud"
CONSUMER = Path("/usr/lib/x86_64-linux-gnu/lttng/libexec/lttng-consumerd")


def prepare(guest):
    """Returns the start of a script that can then use `lttng` on that guest's kernel."""
    modules = built(KERNEL)
    programs = map(Path, map(need_program, ["lttng", "lttng-sessiond"]))
    guest.share(modules, CONSUMER, Path("/usr/share/xml/lttng"), *programs)
    return f"""set -e
        ln -s {modules}/lib/modules /lib/modules
        mkdir -p /var/run /root /etc && echo root:x:0:0::/root:/bin/sh > /etc/passwd
        export HOME=/root
        lttng-sessiond --background --pidfile=daemon
    """


def built(kernel):
    """The folder whose `lib/modules` has them."""
    [image] = unpacked(PACKAGES[kernel], *MEMBERS).glob("boot/vmlinuz-*")
    release = image.name.removeprefix("vmlinuz-")
    modules = ROOT / f"target/lttng-modules-{release}"
    if not modules.exists():
        subprocess.run([ROOT / "scripts/install-packages", f"linux-headers-{release}"], check=True)
        [source] = unpacked("lttng-modules-dkms", "*/src/*").glob("usr/src/*")
        draft = shutil.copytree(source, f"{modules}.draft", dirs_exist_ok=True)
        # The timers' probe no longer compiles for Debian's kernel.
        subprocess.run(
            ["sed", "-i", "/lttng-probe-timer/d", f"{draft}/src/probes/Kbuild"], check=True
        )
        words = ["make", "-s", f"-j{os.cpu_count()}", f"KERNELDIR=/usr/src/linux-headers-{release}"]
        subprocess.run(words, cwd=draft, check=True)
        folder = modules / f"lib/modules/{release}"
        folder.mkdir(parents=True)
        for module in Path(draft).rglob("*.ko"):
            subprocess.run(
                ["strip", "--strip-debug", module, "-o", folder / module.name], check=True
            )
        # LTTng's daemon loads them by an index, which must have all its parts.
        for name in ["order", "builtin", "builtin.modinfo"]:
            (folder / f"modules.{name}").touch()
        subprocess.run([need_program("depmod"), "-b", modules, release], check=True)
        shutil.rmtree(draft)
    return modules


def main(folder, script):
    """For the benchmarks: runs a shell script that uses `lttng` in `folder`."""
    with tempfile.TemporaryDirectory() as own:
        guest = Guest(KERNEL, Path(own))
        guest.enter(Path(folder))
        run = guest.run(["sh", "-c", prepare(guest) + script], timeout=900)
        guest.stop()
    sys.exit(run.stdout + run.stderr if run.returncode else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
