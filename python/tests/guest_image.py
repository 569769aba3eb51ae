"""Makes what a guest boots: one of Debian's kernels, and an initramfs with busybox and ichno."""

import lzma
import shutil
import subprocess
from pathlib import Path

import arm
from debian import libraries_of, unpacked
from needs import lack, need_program
from traces import COMMAND, EXECUTABLE

PACKAGES = {
    "6.1-cloud": r"linux-image-6\.1\.[0-9]+-[0-9]+-cloud-amd64-unsigned",
    "6.1-rt": r"linux-image-6\.1\.[0-9]+-[0-9]+-rt-amd64-unsigned",
    "6.12-cloud": r"linux-image-6\.12\.[0-9]+\+deb[0-9]+-cloud-amd64-unsigned",
    "6.12-rt": r"linux-image-6\.12\.[0-9]+\+deb[0-9]+-rt-amd64-unsigned",
}
# The drivers of the command channel, in the order of loading. Some kernels have some built in.
MODULES = [
    "virtio",
    "virtio_ring",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_console",
]
# Busybox has its own of these and of the shell, but tests must meet the same ones as on the host.
TOOLS = ["env", "setpriv", "tar", "unshare"]
# Tests load these themselves, from /spare.
SPARE_MODULES = ["loop", "dummy"]
MEMBERS = ["*/vmlinuz-*", "*/config-*", "*/virtio*.ko*"]
MEMBERS += [f"*/{name}.ko*" for name in SPARE_MODULES]
INIT = Path(__file__).with_name("programs") / "guest-init.sh"


def make_image(name, folder):
    """Returns the paths of the kernel and of the initramfs."""
    if not EXECUTABLE.exists():
        lack("programs", f"a guest needs {EXECUTABLE}, which `cargo build` makes")
    root = folder / "root"
    if name in arm.PACKAGES:
        package = unpacked(arm.PACKAGES[name], *MEMBERS, architecture="arm64")
        install_arm_programs(root)
    else:
        package = unpacked(PACKAGES[name], *MEMBERS)
        install_programs(root)
    install(root, INIT, "/init").chmod(0o755)
    install_modules(root, package)
    for config in package.glob("boot/config-*"):
        copy(root, config, f"/boot/{config.name}")

    initramfs = folder / "initramfs"
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    words = [need_program("cpio"), "--create", "--quiet", "--format=newc", "--owner=0:0"]
    subprocess.run([*words, "-O", initramfs], input=names, text=True, cwd=root, check=True)
    shutil.rmtree(root)
    return next(package.glob("boot/vmlinuz-*")), initramfs


def install_programs(root):
    install(root, need_program("busybox"), "/bin/busybox")
    install(root, need_program("dash"), "/bin/sh")
    for tool in TOOLS:
        install(root, need_program(tool), f"/usr/bin/{tool}")
    subprocess.run(["strip", install(root, EXECUTABLE, COMMAND)], check=True)


def install_arm_programs(root):
    system = arm.system()
    for folder in ["lib", "usr/lib"]:
        shutil.copytree(system / folder, root / folder, symlinks=True)
    copy(root, system / "bin/busybox", "/bin/busybox")
    copy(root, system / "bin/dash", "/bin/sh")
    for tool in TOOLS:
        copy(root, next(system.glob(f"**/bin/{tool}")), f"/usr/bin/{tool}")
    subprocess.run([f"{arm.TRIPLE}-strip", copy(root, arm.EXECUTABLE, COMMAND)], check=True)


def install(root, source, destination):
    """Copies a file to `destination` under `root`, and its libraries to their usual places."""
    for library in libraries_of(source):
        copy(root, library, library)
    return copy(root, source, destination)


def copy(root, source, destination):
    path = root / Path(destination).relative_to("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, path)


def install_modules(root, package):
    places = {name: f"modules/{number}-{name}.ko" for number, name in enumerate(MODULES)}
    places |= {name: f"spare/{name}.ko" for name in SPARE_MODULES}
    for name, place in places.items():
        (root / place).parent.mkdir(exist_ok=True)
        for path in package.rglob(f"{name}.ko*"):
            content = path.read_bytes()
            if path.suffix == ".xz":
                content = lzma.decompress(content)
            (root / place).write_bytes(content)
