"""Builds programs for AArch64, and finds Debian's files for it. `scripts/test-arm` turns this on."""

import functools
import os
import re
import shutil
import zlib

from debian import unpacked
from traces import ROOT

#: The guest in which all commands of this run of pytest run, if any.
KERNEL = os.environ.get("ICHNO_TEST_ARM", "")
IS_ON = bool(KERNEL)
TRIPLE = "aarch64-linux-gnu"
EXECUTABLE = ROOT / "target/aarch64-unknown-linux-gnu/debug/ichno"
PACKAGES = {
    "6.1-arm": r"linux-image-6\.1\.[0-9]+-[0-9]+-cloud-arm64-unsigned",
    "6.12-arm-16k": r"linux-image-6\.12\.[0-9]+\+deb[0-9]+-arm64-16k-unsigned",
}
# The guest's tools, a real program to trace, LTTng's library, and what those need.
SYSTEM = """busybox-static coreutils dash tar util-linux sqlite3 liblttng-ust-dev liblttng-ust1
    liblttng-ust-common1 liblttng-ust-ctl5 liburcu-dev systemtap-sdt-dev libacl1 libc6 libcap-ng0
    libgcc-s1 libnuma1 libpcre2-8-0 libreadline8 libselinux1 libsqlite3-0 libstdc++6 libtinfo6 zlib1g"""


@functools.cache
def system():
    """The folder that holds the files of all those packages."""
    merged = ROOT / f"target/debian/system-arm64-{zlib.crc32(SYSTEM.encode())}"
    if (merged / "complete").exists():
        return merged
    shutil.rmtree(merged, ignore_errors=True)
    unwanted = shutil.ignore_patterns("share", "gconv", "*.a")
    for name in SYSTEM.split():
        folder = unpacked(re.escape(name), architecture="arm64")
        shutil.copytree(folder, merged, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
    (merged / "complete").touch()
    return merged


def compiler(name):
    """The words that stand for one of this machine's compilers."""
    if name == "rustc":
        return ["rustc", "--target=aarch64-unknown-linux-gnu", f"-Clinker={TRIPLE}-gcc"]
    own = {"cc": [f"{TRIPLE}-gcc"], "gcc": [f"{TRIPLE}-gcc"], "g++": [f"{TRIPLE}-g++"]}
    words = own.get(name, [name, f"--target={TRIPLE}"])
    for folder in ["usr/include", f"usr/include/{TRIPLE}"]:
        words += ["-idirafter", system() / folder]
    libraries = system() / "usr/lib" / TRIPLE
    return [*words, f"-L{libraries}", f"-Wl,-rpath-link,{libraries}"]
