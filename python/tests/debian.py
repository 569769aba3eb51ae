"""Debian's files, as private copies."""

import os
import re
import subprocess
from pathlib import Path

from needs import lack, need_program
from traces import ROOT


def unpacked(pattern, *members, architecture=""):
    """The folder that holds the files of the newest package whose name matches."""
    need_program("apt-get")
    words = [ROOT / "scripts/unpack-package", pattern, *members]
    settings = os.environ | {"ARCHITECTURE": architecture}
    run = subprocess.run(words, env=settings, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        lack("programs", run.stderr.strip())
    return Path(run.stdout.strip())


def libraries_of(path):
    """The shared libraries that a file needs, with its loader. Other files than ELF have none."""
    with open(path, "rb") as file:
        if file.read(4) != b"\x7fELF":
            return []
    listing = subprocess.run(["ldd", path], capture_output=True, text=True, check=False).stdout
    return [Path(name) for name in re.findall(r"\s(/\S+) \(0x", listing)]
