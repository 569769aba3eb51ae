"""Zephyr's threads, and another RTOS's through a mapping file."""

import struct

import pytest
from trace_processor import query
from traces import START, answer, command, story

THREAD = "thread_id name"
ZEPHYR = {
    **dict.fromkeys(["thread_switched_out", "thread_switched_in", "thread_abort"], THREAD),
    **dict.fromkeys(["thread_ready", "thread_sched_ready", "thread_sched_pend"], THREAD),
    "thread_priority_set": f"{THREAD} prio",
    **dict.fromkeys(["isr_enter", "isr_exit", "idle"], ""),
    **{f"semaphore_take_{part}": "id" for part in ("enter", "blocking", "exit")},
    **{f"mutex_lock_{part}": "id" for part in ("enter", "blocking", "exit")},
    **{
        f"{call}_{end}": "id"
        for call in ("semaphore_give", "mutex_unlock")
        for end in ("enter", "exit")
    },
    "named_event": "name arg0",
}
# A RISC-V board's memory begins at 0x80000000.
IDS = {"idle": 0x2000_0100, "low": 0x2000_0200, "medium": 0x2000_0300, "high": 0x8000_0400}
US = 1000


class Board:
    """Writes what Zephyr does. Releases before 4.3 write no event when a thread blocks or is ready."""

    def __init__(self, is_new=True, has_names=True):
        self.is_new, self.has_names, self.data, self.running = is_new, has_names, b"", "idle"

    def emit(self, us, name, *values):
        self.data += struct.pack("<IB", us * US, list(ZEPHYR).index(name))
        for value in values:
            is_text = isinstance(value, str)
            self.data += value.encode().ljust(20, b"\0") if is_text else struct.pack("<I", value)

    def about(self, us, name, thread, *values):
        self.emit(us, name, IDS[thread], thread if self.has_names else "unknown", *values)

    def switch(self, us, thread):
        self.about(us, "thread_switched_out", self.running)
        self.about(us, "thread_switched_in", thread)
        self.running = thread
        if thread == "idle":
            self.emit(us, "idle")

    def ready(self, us, thread):
        if self.is_new:
            self.about(us, "thread_sched_ready", thread)

    def block(self, us, call, lock):
        self.emit(us, f"{call}_enter", lock)
        self.emit(us, f"{call}_blocking", lock)
        if self.is_new:
            self.about(us, "thread_sched_pend", self.running)

    def give(self, us, semaphore, thread):
        """From an interrupt that lasts 2 µs."""
        self.emit(us, "isr_enter")
        self.emit(us + 1, "semaphore_give_enter", semaphore)
        self.ready(us + 1, thread)
        self.emit(us + 1, "semaphore_give_exit", semaphore)
        self.emit(us + 2, "isr_exit")

    def save(self, folder):
        types = {
            "name": "text name[20];",
            "prio": "integer { size = 32; align = 8; signed = 1; } prio;",
        }
        text = """/* CTF 1.8 */
        typealias integer { size = 8; align = 8; } := u8;
        typealias integer { size = 32; align = 8; } := u32;
        typealias integer { size = 8; align = 8; encoding = ASCII; } := text;
        trace { major = 1; minor = 8; byte_order = le; };
        stream { event.header := struct { u32 timestamp; u8 id; }; };"""
        for number, (name, fields) in enumerate(ZEPHYR.items()):
            members = " ".join(types.get(field, f"u32 {field};") for field in fields.split())
            text += (
                f"event {{ name = {name}; id = {number}; fields := struct {{ {members} }}; }};\n"
            )
        folder.mkdir(exist_ok=True)
        (folder / "metadata").write_text(text)
        (folder / "channel0_0").write_bytes(self.data)
        return folder


def inversion(board, priorities=None):
    """`high` waits for a mutex of `low`, which `medium` keeps from the CPU for 500 µs."""
    for thread, priority in (priorities or {}).items():
        board.about(1, "thread_priority_set", thread, priority)
    for us, thread in [(2, "high"), (4, "medium")]:
        board.switch(us, thread)
        board.block(us + 1, "semaphore_take", IDS[thread])
    board.switch(10, "low")
    board.emit(20, "mutex_lock_enter", 7)
    board.emit(21, "mutex_lock_exit", 7)
    board.give(100, IDS["high"], "high")
    board.switch(105, "high")
    board.emit(106, "semaphore_take_exit", IDS["high"])
    board.emit(110, "named_event", "control_begin", 1)
    board.block(120, "mutex_lock", 7)
    board.switch(125, "low")
    board.give(200, IDS["medium"], "medium")
    board.switch(205, "medium")
    board.emit(206, "semaphore_take_exit", IDS["medium"])
    board.emit(300, "named_event", "level", 42)
    board.block(700, "semaphore_take", IDS["medium"])
    board.switch(705, "low")
    board.emit(750, "mutex_unlock_enter", 7)
    board.ready(750, "high")
    board.switch(755, "high")
    board.emit(756, "mutex_lock_exit", 7)
    board.emit(800, "named_event", "control_end", 1)
    board.block(801, "semaphore_take", IDS["high"])
    board.switch(805, "low")
    board.emit(806, "mutex_unlock_exit", 7)
    board.switch(900, "idle")
    board.emit(1000, "isr_enter")
    return board


releases = pytest.mark.parametrize("is_new", [True, False], ids=["4.3", "3.7"])


@releases
def test_threads_their_time_and_their_waits(is_new, tmp_path):
    report = answer("sched", inversion(Board(is_new)).save(tmp_path))
    threads = {thread["name"]: thread for thread in report["threads"]}
    times = {name: threads[name]["cpu_ns"] // US for name in ("low", "medium", "high")}
    assert times == {"low": 95 + 80 + 50 + 95, "medium": 6 + 500, "high": 2 + 20 + 50}
    assert threads["high"]["tid"] == IDS["high"]
    assert [case["duration_ns"] for case in threads["high"]["wakeup"]["slowest"]] == [
        5 * US,
        4 * US,
    ]
    assert [case["duration_ns"] // US for case in threads["low"]["preemption"]["slowest"]] == [
        500,
        50,
        20,
    ]
    assert threads["medium"]["preemption"]["count"] == 0
    assert report["cpus"][0]["idle_ns"] == 100 * US


@releases
def test_a_kernel_call_is_no_function(is_new, tmp_path):
    trace = inversion(Board(is_new), None).save(tmp_path)
    [group] = answer("latency", "--calls", trace)["groups"]
    assert (group["key"], group["self_ns"]) == ({"function": "control"}, 690 * US)


@releases
@pytest.mark.parametrize(
    ("priorities", "verdict"),
    [({"high": 1, "medium": 5}, "certain"), (None, "possible"), ({"high": 5, "medium": 1}, None)],
)
def test_priority_inversion(is_new, priorities, verdict, tmp_path):
    trace = inversion(Board(is_new), priorities).save(tmp_path)
    [group] = answer("latency", "--calls", "--why", trace)["groups"]
    assert (group["key"], group["max_ns"]) == ({"function": "control"}, 690 * US)
    why = group["why"]
    assert [
        why[f"{state}_ns"] // US for state in ("running", "runnable", "blocked", "unknown")
    ] == [60, 5, 625, 0]
    wait = why["causes"][0]
    assert (wait["syscall"], wait["by"]["name"]) == ("mutex_lock", "low")
    held = wait["meanwhile"][0]
    assert (held["state"], held["by"]["name"], held["ns"]) == ("runnable", "medium", 500 * US)
    assert held.get("priority_inversion") == verdict
    text = " ".join(command("latency", "--calls", "--why", trace).stdout.split())
    assert ("priority inversion" in text) == bool(verdict)


@releases
def test_an_interrupt_is_the_waker_and_its_calls_are_not_the_threads(is_new, tmp_path):
    trace = inversion(Board(is_new)).save(tmp_path)
    groups = answer("latency", "--syscalls", "--why", trace)["groups"]
    calls = {group["key"]["syscall"]: group for group in groups}
    assert set(calls) == {"semaphore_take", "mutex_lock", "mutex_unlock"}
    assert calls["semaphore_take"]["why"]["causes"][0]["by"]["kind"] == "interrupt"


def test_a_thread_that_sleeps_without_an_event_is_not_preempted(tmp_path):
    board = Board(is_new=False, has_names=False)
    board.emit(1, "idle")
    for start in (10, 1010):
        board.switch(start, "high")
        board.emit(start + 1, "named_event", "step", 0)
        board.switch(start + 10, "low")
        board.switch(start + 50, "idle")
    trace = board.save(tmp_path)
    report = answer("sched", trace)
    assert report["preemption"]["count"] == 0
    assert {thread["name"] for thread in report["threads"]} >= {
        "thread 0x80000400",
        "idle on CPU 0",
    }
    [group] = answer("latency", "--period", "named_event", "--why", trace)["groups"]
    assert (group["why"]["blocked_ns"], group["why"]["running_ns"]) == (990 * US, 10 * US)
    assert "no event that wakes the thread" in command("sched", trace).stderr


def test_the_first_waiter_to_run_has_got_the_semaphore(tmp_path):
    board = Board(is_new=False)
    for us, thread in [(2, "medium"), (4, "high")]:
        board.switch(us, thread)
        board.block(us + 1, "semaphore_take", 9)
    for us, thread in [(100, "high"), (500, "medium")]:
        board.switch(us - 50, "idle")
        board.give(us, 9, thread)
        board.switch(us + 7, thread)
        board.emit(us + 8, "semaphore_take_exit", 9)
    assert [
        case["duration_ns"] for case in answer("sched", board.save(tmp_path))["wakeup"]["slowest"]
    ] == [6 * US] * 2


def test_a_new_thread_at_an_old_address_is_another(tmp_path):
    board = Board()
    for start in (10, 100):
        board.switch(start, "low")
        board.about(start + 5, "thread_abort", "low")
        board.switch(start + 6, "idle")
    threads = [
        thread
        for thread in answer("sched", board.save(tmp_path))["threads"]
        if thread["name"] == "low"
    ]
    assert sorted(thread["end_ns"] for thread in threads) == [16 * US, 106 * US]


@releases
def test_perfetto_shows_its_threads_slices_and_interrupts(is_new, tmp_path):
    trace = inversion(Board(is_new)).save(tmp_path / "trace")
    file = tmp_path / "trace.pftrace"
    command("export", "--to", "perfetto", "-o", file, trace)
    runs = "select name, sum(dur) from sched join thread using (utid) where tid != 0 group by name order by name"
    assert query(file, runs) == [[("high", 72 * US), ("low", 320 * US), ("medium", 506 * US)]]
    slices = "select name, max(dur) from slice where name in ('control', 'mutex_lock', 'interrupt') group by name"
    assert query(file, slices) == [
        [("control", 690 * US), ("interrupt", 2 * US), ("mutex_lock", 636 * US)]
    ]


MAPPING = """idle = ["IDLE"]
most_urgent = "highest"

[events]
task_create = { role = "describe", thread = "task", name = "task_comm", priority = "priority" }
task_in = { role = "switch", thread = "task" }
task_ready = { role = "wake", thread = "task" }
job_start = { role = "begin", label_field = "job_comm" }
job_done = { role = "end" }
"""


@pytest.fixture
def other(tmp_path):
    """Its tasks count from 0, and no event says that one blocks."""
    classes = {"task_create": "task task_comm priority", "task_in": "task", "task_ready": "task"}
    classes |= {"job_start": "job_comm", "job_done": ""}
    tasks = [("motor", 9), ("logger", 1), ("radio", 5), ("IDLE", 0)]
    events = [(0, "task_create", number, *task) for number, task in enumerate(tasks)]
    events += [
        (10, "task_in", 0),
        (20, "job_start", "step"),
        (30, "task_in", 1),
        (40, "task_in", 2),
    ]
    events += [(140, "task_in", 1), (150, "task_ready", 0), (155, "task_in", 0), (170, "job_done")]
    events += [(180, "task_in", 3), (200, "task_ready", 1)]
    events = [(0, START + time, *rest) for time, *rest in events]
    return story(tmp_path / "trace", classes, events, tracer="barectf")


@pytest.mark.parametrize(
    "saved", [MAPPING, "\ufeff" + MAPPING.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_a_mapping_file_gives_the_same_for_another_rtos(other, saved, tmp_path, package):
    mapping = tmp_path / "rtos.toml"
    mapping.write_bytes(saved.encode())
    report = answer("latency", "--calls", "--why", "--mapping", mapping, other)
    [group] = report["groups"]
    assert (group["key"], group["slowest"][0]["tid"]) == ({"function": "step"}, 0)
    wait = group["why"]["causes"][0]
    assert (wait["state"], wait["ns"], wait["by"]["name"]) == ("blocked", 120, "logger")
    assert (wait["meanwhile"][0]["ns"], wait["meanwhile"][0]["priority_inversion"]) == (
        100,
        "certain",
    )
    assert answer("sched", "--mapping", mapping, other)["cpus"][0]["idle_ns"] == 20
    with pytest.warns(package.TraceWarning, match="with the roles `interrupt_entry`"):
        assert package.open(other, mapping=mapping).latency(calls=True, why=True) == report


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "task_in =",
            "task_inn =",
            "`task_inn` is no event of the trace\n  the nearest names are `task_in`",
        ),
        ('"wake", thread = "task"', '"wake", thread = "tsk"', "`task_ready` has no field `tsk`"),
        ('"wake", thread = "task"', '"wake"', "`task_ready` needs the key `thread`"),
        ('thread = "task", name', 'thread = "task_comm", name', "has no integer in `task_comm`"),
        ('"wake"', '"wakeup"', "line 7"),
        ("label_field", "lable_field", "unknown field `lable_field`"),
    ],
)
def test_a_mistake_in_the_mapping_is_named(other, right, wrong, message, tmp_path):
    mapping = tmp_path / "rtos.toml"
    mapping.write_text(MAPPING.replace(right, wrong))
    run = command("sched", "--mapping", mapping, other, check=False)
    assert run.returncode == 1
    assert message in run.stderr


def test_without_a_mapping_the_option_is_named(other):
    assert "--mapping" in command("sched", other, check=False).stderr
