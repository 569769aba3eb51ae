"""Builds lttng-modules for a guest's kernel. They are never loaded on this machine."""

import os
import shutil
import subprocess
from pathlib import Path

from debian import unpacked
from guest_image import MEMBERS, PACKAGES
from needs import need_program
from traces import ROOT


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
