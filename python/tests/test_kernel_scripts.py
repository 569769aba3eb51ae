"""Scripts at the kernel's probe points. They see the whole machine, so they run only in guests."""

import re
import shutil

import arm
import pytest
from debian import unpacked
from guests import QUICK_KERNEL
from probing import compiled, ichno, said, shell
from traces import ROOT

TAPSETS = ROOT / "crates/ichno-script/tapsets"
FAMILIES = [
    "scheduler",
    "kprocess",
    "signal",
    "vfs",
    "ioblock",
    "ioblock_trace",
    "vm",
    "netdev",
    "netfilter",
    "socket",
    "tcp",
    "udp",
    "irq_handler",
    "softirq",
    "workqueue",
]
SAMPLES = "(turn * turn * 37 + 11) % 5000"
REPORT = """probe end { foreach (key+ in sizes) {
  println(key, " ", @count(sizes[key]), " ", @sum(sizes[key]), " ", @min(sizes[key]), " ",
    @max(sizes[key]), " ", @avg(sizes[key]), " ", @variance(sizes[key]), " ", bytes[key])
  print(@hist_log(sizes[key]), @hist_linear(sizes[key], 100, 4000, 500)) } }"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("chores"), "chores.c", "-g", "-O1")


@pytest.fixture
def beside(guest, built, tmp_path):
    """Runs a script while `chores.c` does those chores."""
    shutil.copy(built, tmp_path)

    def run(chores, script, *options, status=0):
        return ichno("probe", "-c", f"./chores {chores}", "-e", script, *options, status=status)

    return run


@pytest.mark.arm
def test_what_the_kernel_sums_up_equals_what_the_engine_would(beside):
    """The buffer has no room for these hits, so none of them can have left the kernel."""
    update = "sizes[key] <<< size; bytes[key] += size"
    script = f"""global sizes, bytes probe syscall.lseek {{
      if (execname() != "chores") next
      key = fildes; size = offset; {update} }} {REPORT}"""
    run = beside("seeks", script, "--buffer-size", "64K")
    loop = f"for (turn = 0; turn < 30000; turn++) {{ key = 100 + turn % 3; size = {SAMPLES}; {update} }}"
    assert run.stdout == said(loop, f"global sizes, bytes {REPORT}")
    assert "dropped" not in run.stderr


@pytest.mark.parametrize("test", ["pid() == target()", 'execname() == "chores"'])
def test_a_leading_test_keeps_hits_in_the_kernel(beside, test):
    script = (
        f"probe syscall.lseek {{ if ({test} && offset != 11) next; if ({test}) println(fildes) }}"
    )
    run = beside("seeks", script, "--buffer-size", "64K")
    wanted = [100 + turn % 3 for turn in range(30000) if (turn * turn * 37 + 11) % 5000 == 11]
    assert list(map(int, run.stdout.split())) == wanted
    assert "dropped" not in run.stderr


def test_hits_that_find_no_room_are_counted(beside):
    script = "probe syscall.lseek { if (pid() == target()) print(1) }"
    run = beside("seeks", script, "--buffer-size", "64K")
    dropped = re.findall(r"([\d,]+) hits? dropped", run.stderr)
    assert len(run.stdout) + sum(int(count.replace(",", "")) for count in dropped) == 30000


@pytest.mark.arm
def test_functions_have_parameters_members_results_and_callers(beside):
    script = """global opened
    probe kernel.function("proc_reg_open") {
      if (pid() == target()) opened[kernel_string($file->f_path->dentry->d_name->name), symname(caller_addr())]++ }
    probe kprobe.function("do_sys_openat2").return {
      if (pid() == target() && user_string(@entry(pointer_arg(2)), "") == "/no/such.tar.gz")
        opened["failed", errno_str(returnval())]++ }
    probe end { foreach ([name+, detail] in opened) println(name, " ", detail, " ", opened[name, detail]) }"""
    assert beside("calls", script).stdout == "failed ENOENT 7\nversion do_dentry_open 20\n"


@pytest.mark.arm
def test_the_lives_of_processes_and_the_target_set(beside):
    script = """global seen
    probe process.begin, process.end, process.thread.begin, process.thread.end { seen[pn()]++ }
    probe process("/bin/true").begin { seen["true"]++ }
    probe process.syscall { if ($syscall == syscall_num("wait4")) seen["wait"]++ }
    probe syscall.exit_group { if (target_set_pid(pid())) seen["exit " . cmdline_str()]++ }
    probe end { foreach (name+ in seen) printf("%s: %d\\n", name, seen[name]) }"""
    assert beside("children", script).stdout.splitlines() == [
        "exit ./chores children: 1",
        "exit true marked: 5",
        "process.begin: 11",
        "process.end: 6",
        "process.thread.begin: 3",
        "process.thread.end: 3",
        "true: 5",
        "wait: 5",
    ]


def test_the_target_set_is_reported_with_its_ancestry(beside):
    head, *lines = beside("children", "probe end { target_set_report() }").stdout.splitlines()
    target = re.fullmatch(r"target set of (\d+):", head)[1]
    assert [line.split()[:2] for line in lines] == [[target, "begat"]] * 5


def test_tasks_have_the_numbers_of_ichnos_own_namespace(guest):
    script = """probe syscall.getppid { if (pid() == target())
      println(pid(), " ", task_pid(task_current()), " ", ppid(), " ", pid2execname(1)) }"""
    before = ["unshare", "--pid", "--fork", "--mount-proc"]
    run = ichno("probe", "-e", script, "-c", "sh -c true", before=before)
    own, of_task, parent, first = run.stdout.split()
    assert (of_task, parent, first) == (own, "1", "ichno")


DEBUG_FILES = ["*/boot/vmlinux-*", "*/loop.ko", "*/dummy.ko"]


@pytest.mark.slow
@pytest.mark.guest
@pytest.mark.spoils_guest
def test_a_modules_debug_information_gives_lines_and_locals(move_to, tmp_path):
    guest = move_to(QUICK_KERNEL)
    # Earlier tests leave the module loaded, and its first device in use.
    guest.stop()
    release = shell("uname -r", tmp_path).stdout.strip()
    modules = unpacked(f"linux-image-{release}-dbg", *DEBUG_FILES) / "usr/lib/debug/lib"
    guest.share(modules)
    (tmp_path / "script").write_text("""global seen
      probe module("loop").statement("loop_configure@drivers/block/loop.c:*") {
        try { seen["bytes", @choose_defined($file->f_inode->i_size, 0)] = 1 } catch {} }
      probe module("loop").function("*@drivers/block/loop.c").inline { seen[ppfunc(), 0] = 1 }
      probe module("loop").statement("lo_ioctl") { seen["most", @var("max_part")] = 1 }
      probe end {
        print(["bytes", 12288] in seen, ["get_loop_size", 0] in seen, ["most", 7] in seen) }""")
    lines = """module("loop").statement("lo_ioctl@*:*")"""
    run = shell("insmod /spare/loop.ko max_part=7; $ICHNO probe -l '" + lines + "'", tmp_path)
    assert "the debug information of the module `loop` is not installed" in run.stderr
    commands = f"""mkdir -p /usr/lib/debug; ln -s {modules} /usr/lib/debug/lib
      head -c 12288 /dev/zero > /tmp/disk
      $ICHNO probe script -c 'losetup /dev/loop0 /tmp/disk'"""
    run = shell(commands, tmp_path, timeout=600)
    assert run.stdout == "111", run.stderr
    by_path = lines.replace("loop", str(next(modules.rglob("loop.ko"))), 1)
    run = shell(f"rm -r /usr/lib/debug; $ICHNO probe -l '{by_path}'", tmp_path)
    assert 'module("loop").statement("lo_ioctl@' in run.stdout, run.stderr
    freed = by_path.replace("lo_ioctl", "loop_init")
    assert "has been freed" in shell(f"$ICHNO probe -l '{freed}'", tmp_path).stderr
    guest.stop()


@pytest.mark.slow
@pytest.mark.guest
@pytest.mark.spoils_guest
def test_the_kernels_debug_information_gives_lines_and_locals(move_to, built, tmp_path):
    guest = move_to(QUICK_KERNEL)
    guest.stop(memory="5G")
    release = shell("uname -r", tmp_path).stdout.strip()
    package = unpacked(f"linux-image-{release}-dbg", *DEBUG_FILES)
    guest.share(package, built)
    (tmp_path / "script").write_text("""global seen
      probe kernel.statement("do_sys_openat2@fs/open.c:*") {
        if (pid() == target() && @defined($fd)) seen[@choose_defined($fd, 0)] = 1 }
      probe kernel.function("*@fs/proc/version.c") { if (pid() == target()) calls[ppfunc()]++ }
      global calls
      probe end { print(3 in seen, " ", calls["version_proc_show"]) }""")
    commands = f"""mkdir -p /usr/lib; ln -s {package}/usr/lib/debug /usr/lib/debug
      $ICHNO probe script -c '{built} calls'"""
    run = shell(commands, tmp_path, timeout=900)
    guest.stop()
    assert run.stdout == "1 20", run.stderr


@pytest.mark.slow
@pytest.mark.arm
def test_a_modules_functions_have_their_own_types(guest, tmp_path):
    (tmp_path / "script").write_text("""probe module("dummy").function("dummy_get_stats64") {
      println(kernel_string($dev->name), " ", probemod()) }""")
    commands = (
        "insmod /spare/dummy.ko; $ICHNO probe script -c 'grep -q dummy /proc/net/dev'; rmmod dummy"
    )
    assert shell(commands, tmp_path).stdout == "dummy0 dummy\n"


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, "syscall"])
@pytest.mark.arm
def test_every_alias_attaches_with_all_its_variables(beside, family):
    def listed(glob):
        lines = ichno("probe", "-L", glob).stdout.splitlines()
        return {point: variables for point, *variables in map(str.split, lines)}

    points = listed(f"{family}.*.*" if family == "netfilter" else f"{family}.*")
    tapsets = "".join(path.read_text() for path in TAPSETS.rglob("*.stp"))
    if returns := re.findall(rf"^probe {family}\.(\w+)\.return =", tapsets, re.MULTILINE):
        points |= listed(f"{family}.{{{','.join(returns)}}}.return?")
    script = ""
    for point, variables in points.items():
        if arm.IS_ON and family == "softirq":
            # Debian's kernel for Arm lists no symbols of data, and the others come from such a table.
            variables = ["vec_nr"]
        values = ", ".join(["pn()", *filter(str.isidentifier, variables)])
        script += f"probe {point} {{ if (pid() == target()) println({values}) }}\n"
    run = beside("calls children signals stream datagrams", script)
    assert len(points) > 1
    assert "not probed" not in run.stderr


@pytest.mark.parametrize("guest", [QUICK_KERNEL], indirect=True)
@pytest.mark.guest
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('probe kernel.function("vfs_read") { $count = 0 }', "cannot change"),
        ('probe kernel.function("vfs_read") { print($cuont) }', "$count"),
        ('probe kernel.function("vfs_raed") {}', "has no function `vfs_raed`"),
        (
            "global kept probe syscall.read { print(kernel_long(kept)); kept = buf_uaddr }",
            "the global `kept`",
        ),
    ],
)
def test_what_cannot_be_captured_is_refused_before_anything_starts(guest, script, reason):
    run = ichno("probe", "-e", f'probe begin {{ print("began") }} {script}', status=1)
    assert (run.stdout, reason in run.stderr) == ("", True), run.stderr


def test_conditions_know_the_kernels_configuration(guest):
    tests = ['CONFIG_BPF == "y"', 'CONFIG_DUMMY == "m"', 'CONFIG_NO_SUCH != ""', "CONFIG_HZ >= 100"]
    body = "".join(f"print(%( {test} %? 1 %: 0 %)) " for test in tests)
    assert said(body) == "1101"


def test_an_entry_knows_its_probes_name(beside):
    script = """global calls probe end { print(calls) }
    probe kernel.function("proc_reg_open").return {
      if (pid() == target() && @entry($$name == "proc_reg_open")) calls++ }"""
    assert beside("calls", script).stdout == "20"


def test_a_device_is_opened_and_closed(guest, tmp_path):
    script = "probe netdev.open, netdev.close { println(pn(), dev_name) }"
    (tmp_path / "toggle").write_text("ip link set lo up; ip link set lo down")
    run = ichno("probe", "-c", "unshare --net sh toggle", "-e", script, cwd=tmp_path)
    assert run.stdout == "netdev.openlo\nnetdev.closelo\n"


def test_only_tcps_own_options_get_its_names(guest, tmp_path):
    program = compiled(tmp_path, "networking.c")
    script = 'probe tcp.setsockopt { if (pid() == target()) print(optstr, " ") }'
    assert ichno("probe", "-c", program, "-e", script).stdout == "TCP_NODELAY 1 "


def test_only_a_packets_first_fragment_has_ports(guest, tmp_path):
    compiled(tmp_path, "networking.c")
    script = 'probe netfilter.ipv4.pre_routing { if (protocol == 17) print(dport, " ") }'
    (tmp_path / "send").write_text("ip link set lo mtu 1500 up; ./networking")
    run = ichno("probe", "-c", "unshare --net sh send", "-e", script, cwd=tmp_path)
    assert run.stdout == "9 0 "
