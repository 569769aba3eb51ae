"""Seeded machines whose traces are written as LTTng's, and whose truth is kept beside them.

Each host has a kernel trace without thread ids and a user-space trace with them. Threads block,
wake, are pre-empted, migrate, fork, rename themselves, call exec and exit, and their ids are soon
used again. Intervals are (host, tid, name, beginning, end), by the host's own clock.
"""

import random
from collections import defaultdict, deque
from dataclasses import dataclass, field

from traces import packet, payload, write

KERNEL = {
    "sched_switch": "prev_comm prev_tid prev_state next_comm next_tid",
    "sched_waking": "comm tid",
    "sched_wakeup": "comm tid",
    "sched_wakeup_new": "comm tid",
    "sched_process_fork": "child_comm child_tid child_pid",
    "sched_process_exec": "filename tid old_tid",
    "sched_process_exit": "comm tid",
    "lttng_statedump_process_state": "tid pid name",
    **{f"syscall_entry_{name}": "" for name in ("read", "write", "exit")},
    **{f"syscall_exit_{name}": "" for name in ("read", "write", "exit")},
}
USER = {
    **{f"{name}_{end}": "" for name in ("load", "parse") for end in ("begin", "end")},
    "send": "id",
    "receive": "id",
}
TEXTS = ("comm", "filename", "name")
PACKET_EVENTS = 200
TIDS = range(100, 116)
START = 1_000_000_000
LEAST_DELAY = 20_000


@dataclass
class Thread:
    tid: int
    pid: int
    names: list
    # The wait for a CPU that it is in, and since when.
    waiting: tuple | None = None
    spans: list = field(default_factory=list)
    syscall: tuple | None = None
    cpu_ns: int = 0


class Stream:
    """One CPU's buffer, which can be full for a while."""

    def __init__(self, cpu):
        self.cpu, self.packets, self.events = cpu, [], []
        self.discarded = self.to_drop = 0

    def add(self, event):
        if self.to_drop:
            self.to_drop -= 1
            self.discarded += 1
            return
        self.events.append(event)
        if len(self.events) == PACKET_EVENTS:
            self.close()

    def overflow(self, count):
        if self.events:
            self.close()
            self.to_drop = count

    def close(self):
        self.packets.append(packet(self.cpu, len(self.packets), self.events, self.discarded))
        self.events = []


class Host:
    def __init__(self, world, name, cpus, skew, drift_ppm):
        self.world, self.random, self.name = world, world.random, name
        self.skew, self.drift_ppm = skew, drift_ppm
        self.streams = {kind: [Stream(cpu) for cpu in range(cpus)] for kind in ("kernel", "user")}
        self.running, self.since, self.last = [None] * cpus, [None] * cpus, [None] * cpus
        self.threads = [Thread(tid, TIDS[0], [f"old{tid}"]) for tid in TIDS[:4]]
        self.alive = {thread.tid: thread for thread in self.threads}
        self.blocked, self.ready, self.inbox = list(self.threads), [], deque()
        for thread in self.threads:
            self.emit(0, "lttng_statedump_process_state", thread.tid, thread.pid, thread.names[0])

    def emit(self, cpu, name, *values, thread=None):
        self.world.now += self.random.randrange(1000, 3000)
        elapsed = self.world.now - START
        time = self.world.now + self.skew + elapsed * self.drift_ppm // 1_000_000
        kind, classes = ("user", USER) if thread else ("kernel", KERNEL)
        values = (thread.tid, thread.pid, *values) if thread else values
        self.streams[kind][cpu].add((list(classes).index(name), time, payload(values)))
        if not thread:
            self.since[cpu], self.last[cpu] = self.since[cpu] or time, time
        return time

    def note(self, kind, thread, name, begin, end):
        self.world.truth[kind].append((self.name, thread.tid, name, begin, end))

    def switch(self, cpu, state):
        old = self.running[cpu]
        new = self.ready.pop(self.random.randrange(len(self.ready))) if self.ready else None
        before, after = ((t.names[-1], t.tid) if t else ("swapper", 0) for t in (old, new))
        time = self.emit(cpu, "sched_switch", *before, state, *after)
        if old:
            self.note("run", old, cpu, self.since[cpu], time)
            old.cpu_ns += time - self.since[cpu]
            old.waiting = ("preemption", time)
            {0: self.ready, 1: self.blocked}.get(state, []).append(old)
        if new:
            self.note(new.waiting[0], new, "", new.waiting[1], time)
        self.running[cpu], self.since[cpu] = new, time

    def step(self):
        cpu = self.random.randrange(len(self.running))
        thread, dice = self.running[cpu], self.random.random()
        if self.blocked and dice < 0.15:
            woken = self.blocked.pop(self.random.randrange(len(self.blocked)))
            self.emit(cpu, "sched_waking", woken.names[-1], woken.tid)
            woken.waiting = ("wakeup", self.emit(cpu, "sched_wakeup", woken.names[-1], woken.tid))
            self.ready.append(woken)
        elif self.ready and (not thread or dice < 0.22):
            self.switch(cpu, 0)
        elif thread and thread.syscall and dice < 0.5:
            self.switch(cpu, 1)
        elif thread and thread.syscall:
            name, begin = thread.syscall
            self.note("syscall", thread, name, begin, self.emit(cpu, f"syscall_exit_{name}"))
            thread.syscall = None
        elif thread and dice > 0.97:
            self.change(cpu, thread)
        elif thread:
            self.work(cpu, thread)

    def work(self, cpu, thread):
        dice = self.random.random()
        others = [host for host in self.world.hosts if host is not self]
        if self.inbox and self.inbox[0][1] + LEAST_DELAY < self.world.now:
            number, sent = self.inbox.popleft()
            self.emit(cpu, "receive", number, thread=thread)
            self.world.delays[number] = self.world.now - sent
        elif others and dice < 0.05:
            self.world.sent += 1
            self.emit(cpu, "send", self.world.sent, thread=thread)
            self.random.choice(others).inbox.append((self.world.sent, self.world.now))
        elif dice < 0.3:
            name = self.random.choice(["read", "write"])
            thread.syscall = (name, self.emit(cpu, f"syscall_entry_{name}"))
        elif len(thread.spans) < 4 and dice < 0.62:
            name = self.random.choice(["load", "parse"])
            thread.spans.append((name, self.emit(cpu, f"{name}_begin", thread=thread)))
        elif thread.spans:
            name, begin = thread.spans.pop()
            self.note("span", thread, name, begin, self.emit(cpu, f"{name}_end", thread=thread))

    def change(self, cpu, thread):
        dice = self.random.random()
        pids = [other.pid for other in self.alive.values()]
        free = [tid for tid in TIDS if tid not in self.alive and tid not in pids]
        name = f"job{len(self.threads)}.{len(thread.names)}"
        if free and dice < 0.45:
            tid = self.random.choice(free)
            child = Thread(tid, self.random.choice([tid, thread.pid]), [thread.names[-1]])
            self.emit(cpu, "sched_process_fork", child.names[0], tid, child.pid)
            child.waiting = ("wakeup", self.emit(cpu, "sched_wakeup_new", child.names[0], tid))
            self.threads.append(child)
            self.ready.append(child)
            self.alive[tid] = child
        elif dice < 0.55 and len(thread.names) < 20:
            # As by prctl, which only the next switch shows.
            thread.names.append(name)
            self.switch(cpu, 0)
        elif dice < 0.7 and pids.count(thread.pid) == 1 and thread.tid == thread.pid:
            self.emit(cpu, "sched_process_exec", f"/usr/bin/{name}", thread.tid, thread.tid)
            thread.names.append(name)
            thread.spans = []
        elif len(self.alive) > 4 and (thread.tid != thread.pid or pids.count(thread.pid) == 1):
            self.emit(cpu, "syscall_entry_exit")
            self.emit(cpu, "sched_process_exit", thread.names[-1], thread.tid)
            self.switch(cpu, 0x10)
            del self.alive[thread.tid]

    def write(self, folder):
        for cpu, thread in enumerate(self.running):
            if thread:
                thread.cpu_ns += self.last[cpu] - self.since[cpu]
        (folder / self.name).mkdir(parents=True)
        for kind, classes, tracer in [("kernel", KERNEL, "modules"), ("user", USER, "ust")]:
            for stream in self.streams[kind]:
                stream.overflow(0)
            declared = [
                (name, "".join(map(declare, fields.split()))) for name, fields in classes.items()
            ]
            packets = [stream.packets for stream in self.streams[kind]]
            metadata = (
                write(folder / self.name / kind, declared, packets, f"lttng-{tracer}") / "metadata"
            )
            text = metadata.read_text().replace("env {", f'env {{ hostname = "{self.name}";')
            if kind == "user":
                context = "event.context := struct { i64 vtid; i64 vpid; }; event.header :="
                text = text.replace("event.header :=", context)
            metadata.write_text(text)


def declare(name):
    return f"{'string' if name.endswith(TEXTS) else 'i64'} {name};"


class World:
    def __init__(self, folder, seed, steps, hosts=2, losses=0, drift_ppm=0):
        self.folder, self.random, self.now = folder, random.Random(seed), START
        self.truth, self.delays, self.sent = defaultdict(list), {}, 0
        self.hosts = [
            Host(self, f"host{n}", self.random.randint(2, 4), n * 7_654_321, n * drift_ppm)
            for n in range(hosts)
        ]
        # The last events are kept, since only a later packet can tell of a loss.
        overflows = self.random.sample(range(steps // 20, steps * 9 // 10), losses)
        for step in range(steps):
            host = self.random.choice(self.hosts)
            if step in overflows:
                streams = self.random.choice(list(host.streams.values()))
                self.random.choice(streams).overflow(self.random.randint(1, 12))
            host.step()
        for host in self.hosts:
            host.write(folder)
