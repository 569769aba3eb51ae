"""Runs commands on another kernel, under QEMU with software emulation and no network."""

import io
import re
import shlex
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import arm
import pytest
from debian import libraries_of
from guest_image import PACKAGES, make_image
from needs import need_program

BOOT_SECONDS = 180
USUAL_MEMORY = "2G"
QUICK_KERNEL = "6.1-cloud"
SLOW = [pytest.mark.guest, pytest.mark.slow]
GUESTS = [
    pytest.param(name, marks=pytest.mark.guest if name == QUICK_KERNEL else SLOW)
    for name in PACKAGES
]
MACHINES = [pytest.param("host", marks=pytest.mark.root), *GUESTS]
if arm.IS_ON:
    GUESTS = MACHINES = [pytest.param(arm.KERNEL, marks=pytest.mark.guest)]


class Guest:
    """One kernel, which boots when it is first needed. Files have the same paths as on the host."""

    def __init__(self, name, folder):
        self.kernel, self.initramfs = make_image(name, folder)
        self.is_arm = name in arm.PACKAGES
        self.console = folder / "console"
        self.memory = USUAL_MEMORY
        self.qemu = None
        self.folder = None
        self.shared = []

    def enter(self, folder):
        """Commands will see the files in `folder`, and the files that they add to it come back."""
        self.folder = folder
        self.shared = [folder]

    def share(self, *paths):
        """Commands will also see these files and folders."""
        self.shared += paths

    def run(self, words, timeout, cwd=None, env=None):
        """Runs a command as root, and then ends whatever it left in its process group."""
        if not self.qemu:
            self.boot()
        if env is not None:
            words = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *words]
        folder = shlex.quote(str(cwd or self.folder))
        request = self.pack(f"cd {folder} && exec {shlex.join(map(str, words))}")
        self.socket.settimeout(timeout)
        try:
            self.socket.sendall(b"%d\n" % len(request) + request)
            reply = self.replies.read(int(self.replies.readline()))
        except (OSError, ValueError) as error:
            self.give_up(f"the guest did not finish {words}: {error}")
        job = self.unpack(reply)
        return subprocess.CompletedProcess(words, int(job["status"]), job["stdout"], job["stderr"])

    def boot(self):
        self.socket, theirs = socket.socketpair()
        self.replies = self.socket.makefile("rb")
        self.known = set()
        if self.is_arm:
            # This processor has SVE, BTI and signed return addresses, with a cipher that is quick to emulate.
            words = [
                need_program("qemu-system-aarch64"),
                "-M",
                "virt",
                "-cpu",
                "max,pauth-impdef=on",
            ]
        else:
            words = [need_program("qemu-system-x86_64")]
        console = "ttyAMA0" if self.is_arm else "ttyS0"
        words += ["-nodefaults", "-no-reboot"]
        # On several threads, QEMU can run stale code after the kernel has changed an instruction.
        words += ["-accel", "tcg,thread=single", "-smp", "2", "-m", self.memory]
        words += ["-display", "none", "-nic", "none", "-serial", f"file:{self.console}"]
        words += ["-chardev", f"socket,id=channel,fd={theirs.fileno()}"]
        words += ["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=channel"]
        words += ["-kernel", self.kernel, "-initrd", self.initramfs]
        words += ["-append", f"console={console} quiet panic=-1 mitigations=off cryptomgr.notests"]
        with theirs:
            self.qemu = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        self.socket.settimeout(BOOT_SECONDS)
        try:
            greeting = self.replies.readline()
        except OSError:
            greeting = None
        if greeting != b"ready\n":
            self.give_up("the guest did not boot")

    def stop(self, memory=USUAL_MEMORY):
        """The next command, if there is one, boots the guest anew with that much memory."""
        self.memory = memory
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
            self.qemu = None
            self.replies.close()
            self.socket.close()

    def give_up(self, reason):
        self.stop()
        console = self.console.read_text(errors="replace") if self.console.exists() else ""
        pytest.fail(f"{reason}\n{console[-4000:]}", pytrace=False)

    def new_files(self):
        for top in self.shared:
            for path in [top, *top.rglob("*")]:
                if path in self.known:
                    continue
                libraries = libraries_of(path) if path.is_file() else []
                for file in [path, *libraries]:
                    if file not in self.known:
                        self.known.add(file)
                        yield file

    def pack(self, command):
        request = io.BytesIO()
        with tarfile.open(fileobj=request, mode="w", dereference=True) as archive:
            for path in self.new_files():
                archive.add(path, recursive=False)
            held = [path for path in self.folder.rglob("*") if path.is_file()]
            job = {
                "command": command,
                "known": "".join(f"{path.relative_to('/')}\n" for path in held),
                "wanted": f"job\n{self.folder.relative_to('/')}\n",
            }
            for name, text in job.items():
                member = tarfile.TarInfo(f"job/{name}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        return request.getvalue()

    def unpack(self, reply):
        """Saves the new files of the folder, and returns the texts under /job by their names."""
        job = {}
        with tarfile.open(fileobj=io.BytesIO(reply)) as archive:
            for member in archive:
                path = Path("/", member.name)
                if member.issym() and path.is_relative_to(self.folder) and not path.is_symlink():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(member.linkname)
                    self.known.add(path)
                if not member.isfile():
                    continue
                content = archive.extractfile(member).read()
                if path.is_relative_to(self.folder):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    self.known.add(path)
                else:
                    job[path.name] = content.decode(errors="replace")
        return job


class WholeRun:
    """Runs every command in one guest, which sees each temporary folder that the command names."""

    def __init__(self, guest, base):
        self.guest = guest
        self.pattern = re.escape(str(base)) + r"/[\w-]+"
        #: `None` while a fixture of several tests is made.
        self.test_folder = None

    def execute(self, words, timeout, **options):
        named = [Path(name) for name in re.findall(self.pattern, str([words, options]))]
        if self.guest.folder != (folder := self.test_folder or named[0]):
            self.guest.enter(folder)
        self.guest.share(*set(named) - set(self.guest.shared))
        return self.guest.run(words, timeout, **options)


def main(folder, script, *paths):
    """For the benchmarks: runs a shell script in `folder` on the quick kernel, which sees `paths`."""
    with tempfile.TemporaryDirectory() as own:
        guest = Guest(QUICK_KERNEL, Path(own))
        guest.enter(Path(folder))
        guest.share(*map(Path, paths))
        run = guest.run(["sh", "-c", script], timeout=900)
        guest.stop()
    print(run.stdout)
    sys.exit(run.stderr if run.returncode else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
