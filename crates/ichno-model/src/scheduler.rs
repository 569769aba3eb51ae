//! Follows who runs on each CPU, and the state of each thread.

use serde::{Deserialize, Serialize};

use crate::losses::{Doubt, Losses, Topic};
use crate::observer::{Change, CpuRun, Facts, Observer, State, StateSpan};
use crate::step::{SliceKind, Step, Switch, both};
use crate::tasks::{Since, Tasks};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CpuState {
    running: u32,
    /// The time of the last switch, or of the CPU's first event.
    since: i64,
    /// What `--where` and `-e` say of the switch that began this run; `None` before the CPU's first switch.
    selected: Option<Option<bool>>,
    /// The stream that holds its switches; `None` if it has none.
    stream: Option<u32>,
    /// The trace does not follow the thread that runs, which may have left without a switch being told.
    is_outsider: bool,
    /// The time of its last event.
    pub last: i64,
}

impl CpuState {
    /// The thread that runs at `time`, unless a switch has likely been lost since the last one.
    #[inline]
    pub fn surely_running(&self, time: i64, losses: &Losses) -> Option<u32> {
        let is_sure =
            |stream| losses.of_stream(stream, self.since, time.max(self.since)) != Doubt::Likely;
        self.stream.is_none_or(is_sure).then_some(self.running)
    }
}

/// How the kernel's `prev_state` says that a thread left its CPU.
pub(crate) fn departure(state: u64, is_exiting: bool, is_old_kernel: bool) -> (bool, bool) {
    // The bits above the sleeping states mark pre-emption, and differ between kernels.
    let is_preempted = state & 0xFF == 0;
    // 0x10 and 0x20 are dead and zombie. The raw state of a dead thread is 0x40 before Linux 4.14
    // and 0x80 since, but those also stand for parked and idle kernel threads.
    let is_dead = state & 0x30 != 0
        || (is_old_kernel && state == 0x40)
        || (is_exiting && matches!(state, 0x40 | 0x80));
    (is_preempted, is_dead)
}

/// What the switch at the end of a run says.
#[derive(Clone, Copy)]
struct RunEnd {
    thread: u32,
    is_outsider: bool,
    selected: Option<bool>,
}

/// Follows the scheduler for one step.
pub(crate) struct Scheduler<'a, 'b, O: Observer> {
    /// By CPU; `None` before its first event.
    pub cpus: &'a mut [Option<CpuState>],
    pub tasks: &'a mut Tasks<'b, O::Open>,
    pub facts: &'a Facts,
    pub observer: &'a mut O,
}

impl<O: Observer> Scheduler<'_, '_, O> {
    /// At a CPU's first event. `running` is the thread that its first switch, in `stream`, ends.
    pub fn start(
        &mut self,
        cpu: u32,
        running: u32,
        stream: Option<u32>,
        time: i64,
        is_outsider: bool,
    ) {
        self.cpus[cpu as usize] = Some(CpuState {
            running,
            since: time,
            selected: None,
            stream,
            is_outsider,
            last: time,
        });
        if stream.is_some() && !is_outsider {
            let since = Since { state: State::Running, time, cpu: Some(cpu), selected: None };
            self.change(running, Some(since), time, false, None);
        }
    }

    #[inline(never)]
    pub fn switch(&mut self, cpu: u32, switch: Switch, step: &Step) {
        let Switch { from, to, is_preempted, is_dead, .. } = switch;
        let &Step { time, selected, .. } = step;
        let state = self.cpus[cpu as usize].as_mut().expect("the CPU has had an event");
        let old = *state;
        let stream = Some(step.stream);
        *state = CpuState {
            running: to,
            since: time,
            selected: Some(selected),
            stream,
            is_outsider: switch.is_to_outsider,
            last: time,
        };
        let ended = CpuState { is_outsider: old.is_outsider && switch.is_after_gap, ..old };
        let end = RunEnd { thread: from, is_outsider: switch.is_from_outsider, selected };
        self.report_run(cpu, &ended, Some(end), time);

        let is_here = |tasks: &mut Tasks<'_, _>, thread| {
            tasks.status(thread).since.is_some_and(|since| since.cpu == Some(cpu))
        };
        if old.running != from && is_here(self.tasks, old.running) {
            self.change(old.running, None, time, false, selected);
        }
        let state = if is_preempted { State::Preempted } else { State::Blocked };
        let next = (!is_dead && !switch.is_from_outsider).then_some(Since {
            state,
            time,
            cpu: None,
            selected,
        });
        let was_here = is_here(self.tasks, from);
        self.change(from, next, time, was_here, selected);
        if is_preempted {
            self.tasks.status(from).waking = None;
        }

        if switch.is_to_outsider {
            return;
        }
        if let Some((waking, selected)) = self.tasks.status(to).waking.take() {
            self.make_ready(to, waking, selected);
        }
        let task = self.tasks.get(to);
        let is_in_syscall = task.stack.last().is_some_and(|call| call.kind == SliceKind::Syscall);
        let was_off = task.status.since.is_none_or(|since| !since.state.is_on_cpu());
        let state = if is_in_syscall { State::Syscall } else { State::Running };
        self.change(
            to,
            Some(Since { state, time, cpu: Some(cpu), selected }),
            time,
            was_off,
            selected,
        );
    }

    /// A `sched_waking` counts only if no `sched_wakeup` follows it. It can come while the thread
    /// is still on its way off the CPU.
    pub fn waking(&mut self, thread: u32, step: &Step) {
        let status = self.tasks.status(thread);
        let is_ready =
            status.since.is_some_and(|s| matches!(s.state, State::Woken | State::Preempted));
        if !is_ready {
            status.waking = Some((step.time, step.selected));
        }
    }

    pub fn wake(&mut self, thread: u32, step: &Step) {
        self.tasks.status(thread).waking = None;
        self.make_ready(thread, step.time, step.selected);
    }

    fn make_ready(&mut self, thread: u32, time: i64, selected: Option<bool>) {
        let time = match self.tasks.status(thread).since {
            None => time,
            Some(Since { state: State::Blocked, time: blocked, .. }) => time.max(blocked),
            Some(_) => return,
        };
        let since = Since { state: State::Woken, time, cpu: None, selected };
        self.change(thread, Some(since), time, true, selected);
    }

    /// Another thread takes this one out of those that wait for a CPU.
    pub fn suspend(&mut self, thread: u32, step: &Step) {
        let state = self.tasks.status(thread).since.map(|since| since.state);
        if matches!(state, Some(State::Woken | State::Preempted)) {
            let &Step { time, selected, .. } = step;
            let since = Since { state: State::Blocked, time, cpu: None, selected };
            self.change(thread, Some(since), time, true, selected);
        }
    }

    /// After the entry or the exit of a system call.
    pub fn syscall(&mut self, step: &Step, is_entry: bool) {
        let state = if is_entry { State::Syscall } else { State::Running };
        if let Some(since) = self.tasks.status(step.thread).since
            && since.state.is_on_cpu()
            && since.state != state
        {
            let next = Since { state, time: step.time, ..since };
            self.change(step.thread, Some(next), step.time, true, None);
        }
    }

    /// The thread `former` runs on as `thread`.
    pub fn hand_over(&mut self, former: u32, thread: u32, time: i64) {
        let Some(since) = self.tasks.status(former).since else { return };
        self.change(former, None, time, true, None);
        self.change(thread, Some(Since { time, ..since }), time, false, None);
        if let Some(cpu) = since.cpu
            && let Some(old) = self.cpus[cpu as usize].filter(|state| state.running == former)
        {
            let selected = old.selected.unwrap_or(Some(true));
            let end = RunEnd { thread: former, is_outsider: old.is_outsider, selected };
            self.report_run(cpu, &old, Some(end), time);
            self.cpus[cpu as usize] = Some(CpuState { running: thread, since: time, ..old });
        }
    }

    /// Ends a thread's state, because the thread or its run is over at `time`.
    pub fn stop(&mut self, thread: u32, time: i64) {
        if let Some((waking, selected)) = self.tasks.status(thread).waking.take() {
            self.make_ready(thread, waking, selected);
        }
        let cpu = self.tasks.status(thread).since.and_then(|since| since.cpu);
        let last = cpu.and_then(|cpu| self.cpus[cpu as usize]).map_or(time, |cpu| cpu.last);
        self.change(thread, None, last, false, None);
    }

    /// Ends each CPU's last run at its last event.
    pub fn finish(&mut self) {
        for cpu in 0..self.cpus.len() {
            if let Some(state) = self.cpus[cpu].take().filter(|state| state.stream.is_some()) {
                self.report_run(cpu as u32, &state, None, state.last);
            }
        }
    }

    fn report_run(&mut self, cpu: u32, state: &CpuState, switch: Option<RunEnd>, end: i64) {
        let other = switch.filter(|switch| switch.thread != state.running);
        let doubt = match state.stream {
            Some(stream) if !state.is_outsider && other.is_none() => {
                self.facts.losses.of_stream(stream, state.since, end)
            }
            _ => Doubt::Likely,
        };
        let selected = state.selected.or(switch.map(|switch| switch.selected));
        let run = CpuRun {
            cpu,
            thread: state.running,
            begin: state.since,
            end,
            is_finished: switch.is_some(),
            is_selected: selected.is_none_or(|selected| selected == Some(true)),
            doubt,
            is_before_gap: state.is_outsider,
            other_thread: other.filter(|other| !other.is_outsider).map(|other| other.thread),
        };
        self.observer.run(run, self.facts);
    }

    #[inline(always)]
    fn change(
        &mut self,
        thread: u32,
        next: Option<Since>,
        time: i64,
        is_finished: bool,
        selected: Option<bool>,
    ) {
        let entity = self.facts.entities.thread(thread);
        if entity.is_idle() {
            return;
        }
        let state = next.map(|next| next.state);
        let change =
            Change { thread, time, state, cpu: next.and_then(|next| next.cpu), was_sound: false };
        let Some(old) = std::mem::replace(&mut self.tasks.status(thread).since, next) else {
            return self.observer.change(change, self.facts);
        };
        let stream = old.cpu.and_then(|cpu| self.cpus[cpu as usize]?.stream);
        let doubt = match stream {
            Some(stream) => self.facts.losses.of_stream(stream, old.time, time),
            // Any CPU could have woken it or run it.
            None => self.facts.losses.of_thread(
                Topic::Scheduling,
                entity.run,
                (None, None),
                old.time,
                time,
            ),
        };
        let span = StateSpan {
            thread,
            state: old.state,
            cpu: old.cpu,
            begin: old.time,
            end: time,
            is_finished,
            is_selected: both(old.selected, selected),
            doubt,
        };
        self.observer.state(span, self.facts);
        self.observer
            .change(Change { was_sound: is_finished && !doubt.sets_aside(), ..change }, self.facts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_states_of_old_and_new_kernels() {
        for preempted in [0, 0x100, 0x400, 0x1000] {
            assert_eq!(departure(preempted, true, false), (true, false));
        }
        assert_eq!(departure(2, true, false), (false, false), "it waits while it closes its files");
        assert_eq!(departure(0x82, true, true), (false, false), "it waits, and can be killed");
        assert_eq!(departure(0x20, false, false), (false, true));
        assert_eq!(departure(0x40, false, true), (false, true));
        assert_eq!(departure(0x40, false, false), (false, false), "a parked thread");
        assert_eq!(departure(0x80, false, false), (false, false), "an idle worker");
        assert_eq!(departure(0x80, true, false), (false, true));
    }
}
