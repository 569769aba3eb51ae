//! Pairs the entries and exits of calls, also in coroutines and in traces that name no threads.

use smallvec::SmallVec;

use crate::entities::Entities;
use crate::losses::{Doubt, Topic};
use crate::observer::{Facts, Observer, Seen, Slice};
use crate::stacks::{End, Ending, Frame, Phase};
use crate::step::{Act, Callee, SliceKind, both};
use crate::survey::TraceFacts;
use crate::tasks::{Status, Task, Tasks};
use crate::waiting::{StoredKey, Waiting};

/// With more suspended calls than this, the older half is given up.
const SUSPENDED: usize = 1 << 16;
/// A coroutine's call is looked for on this many other threads of its process.
const THREADS_SEARCHED: usize = 256;

/// Follows the calls for one step, or for the end of a thread.
pub(crate) struct Calls<'a, 'b, O: Observer> {
    pub suspended: &'a mut Waiting<O::Open>,
    pub facts: &'a Facts,
    pub observer: &'a mut O,
    pub seen: Option<&'a Seen<'b, O::Taken>>,
    /// The stack stands for several threads, which the trace does not tell apart.
    pub is_crowded: bool,
    /// Of the step.
    pub trace: Option<&'a TraceFacts>,
}

impl<O: Observer> Calls<'_, '_, O> {
    #[inline(always)]
    pub fn apply(&mut self, tasks: &mut Tasks<'_, O::Open>, seen: &Seen<'_, O::Taken>) {
        let step = &seen.step;
        let is_matched = self.settle(tasks.get(step.stack), step.stack, step.act, step.time);
        match step.act {
            Act::Enter(callee) => self.enter(tasks.get(step.stack), callee, seen),
            Act::Leave(callee) | Act::Jump(callee, _) if !is_matched => {
                self.resume(tasks, callee, seen)
            }
            Act::Jump(..) => tasks.status(step.stack).jumped_on = step.thread,
            _ => {}
        }
    }

    #[inline(always)]
    fn settle(&mut self, task: &mut Task<O::Open>, stack: u32, act: Act, time: i64) -> bool {
        let Task { status, stack: frames, .. } = task;
        // Several threads' system calls overlap in any order, so they wait outside the stack.
        if self.is_crowded
            && let Act::Enter(callee) | Act::Leave(callee) = act
            && callee.kind == SliceKind::Syscall
        {
            return false;
        }
        if frames.last().is_some_and(|top| top.kind == SliceKind::Syscall)
            && self.trace.is_some_and(|trace| !trace.has_syscalls)
            && let Some(call) = frames.pop()
        {
            // The thread runs in user space again, so the exit of its system call was lost.
            let end = End::new(call.last_seen, Ending::Unknown);
            self.close(status, stack, &call, frames, end, false);
        }
        frames.settle(act, time, &mut |frame: &Frame<_>, callers: &mut [_], end: End| {
            let can_return = (frame.is_unique || self.is_crowded) && frame.phase == Phase::Running;
            if end.ending == Ending::Unknown && can_return {
                self.observer.suspend(stack, frame, callers, self.facts);
                let key = self.key(stack, status, frame.frame, frame.kind, frame.label);
                self.suspend(key, frame.clone());
            } else {
                self.close(status, stack, frame, callers, end, false);
            }
        })
    }

    #[inline(always)]
    fn enter(&mut self, task: &mut Task<O::Open>, callee: Callee, seen: &Seen<'_, O::Taken>) {
        let stack = seen.step.stack;
        let label = callee.label.unwrap_or(Entities::UNKNOWN);
        if self.suspended.len() > 0 && callee.is_unique() {
            // The frame is in use again, so the call that had it will never return.
            let key = self.key(stack, &task.status, callee.frame, callee.kind, label);
            if let Some(old) = self.suspended.pop(key.borrowed()) {
                self.give_up(&old, Ending::Unknown);
            }
        }
        let data = self.observer.begin(seen, callee.kind, label, task.stack.len(), self.facts);
        let make = || Frame::new(callee, label, &seen.step, data);
        if self.is_crowded {
            self.enter_crowd(task, make());
        } else {
            task.stack.push(seen.step.time, make);
        }
    }

    #[cold]
    fn enter_crowd(&mut self, task: &mut Task<O::Open>, frame: Frame<O::Open>) {
        for label in [Some(frame.label), None] {
            let (count, has_rivals) =
                task.status.open_calls.entry((frame.kind, label)).or_default();
            *has_rivals = *count > 0;
            *count = count.saturating_add(1);
        }
        if frame.kind != SliceKind::Syscall {
            return task.stack.push(frame.begin, || frame);
        }
        self.observer.suspend(frame.thread, &frame, &mut task.stack, self.facts);
        let key = self.key(frame.thread, &task.status, 0, frame.kind, frame.label);
        self.suspend(key, frame);
    }

    /// Suspended calls belong to their process, since a coroutine can go on in any of its threads.
    fn key(
        &self,
        stack: u32,
        status: &Status,
        frame: u64,
        kind: SliceKind,
        label: u32,
    ) -> StoredKey {
        let thread = self.facts.entities.thread(stack);
        let owner = match status.pid.filter(|_| !self.is_crowded) {
            Some(pid) => [thread.run, pid],
            None => [u32::MAX, stack],
        };
        let has_nameless_exits =
            self.is_crowded && self.trace.is_some_and(|trace| trace.has_nameless_syscall_exits);
        let label = if kind == SliceKind::Syscall && has_nameless_exits { 0 } else { label };
        let matched = SmallVec::from_slice(&frame.to_le_bytes());
        StoredKey { owner: [owner[0], owner[1], kind as u32, label], matched }
    }

    fn suspend(&mut self, key: StoredKey, frame: Frame<O::Open>) {
        self.suspended.push(key.borrowed(), frame);
        if self.suspended.len() > SUSPENDED {
            for old in self.suspended.give_up(SUSPENDED / 2) {
                self.give_up(&old, Ending::Unknown);
            }
        }
    }

    /// Takes an exit whose call is not on its thread's stack.
    #[cold]
    fn resume(
        &mut self,
        tasks: &mut Tasks<'_, O::Open>,
        callee: Callee,
        seen: &Seen<'_, O::Taken>,
    ) {
        let step = &seen.step;
        let label = callee.label.unwrap_or(Entities::UNKNOWN);
        let key = self.key(step.stack, tasks.status(step.stack), callee.frame, callee.kind, label);
        let mut found = self.suspended.pop(key.borrowed());
        if found.is_none() && callee.is_unique() {
            found = self.take_from_other_thread(tasks, step.stack, callee);
        }
        let Some(frame) = found else {
            return self.observer.unmatched(seen, callee.kind, label, self.facts);
        };
        let end = match step.act {
            Act::Jump(..) => End::new(step.time, Ending::TailCall),
            _ => End::own(step.time, Ending::Return),
        };
        self.close(tasks.status(step.stack), step.stack, &frame, &mut [], end, true);
    }

    /// The call of a coroutine that has moved here since it began.
    fn take_from_other_thread(
        &mut self,
        tasks: &mut Tasks<'_, O::Open>,
        own: u32,
        callee: Callee,
    ) -> Option<Frame<O::Open>> {
        let entities = &self.facts.entities;
        let callers = entities.callers.get(&(entities.thread(own).run, tasks.status(own).pid?))?;
        let so_far =
            &callers[..callers.partition_point(|&thread| (thread as usize) < tasks.count())];
        let mut others = so_far.iter().copied().rev().take(THREADS_SEARCHED);
        let (other, depth) =
            others.find_map(|other| Some((other, tasks.get(other).stack.find(callee)?)))?;
        let Task { status, stack, .. } = tasks.get(other);
        while let Some(mut frame) = stack.pop() {
            self.observer.suspend(other, &frame, stack, self.facts);
            if stack.len() == depth {
                return Some(frame);
            }
            frame.phase = Phase::Running;
            let key = self.key(other, status, frame.frame, frame.kind, frame.label);
            self.suspend(key, frame);
        }
        None
    }

    /// Ends the calls on a stack. `ending` has no time.
    pub fn close_all(&mut self, task: &mut Task<O::Open>, stack: u32, ending: Ending) {
        let Task { status, stack: frames, .. } = task;
        frames.close_all(ending, &mut |frame: &Frame<_>, callers: &mut [_], end| {
            self.close(status, stack, frame, callers, end, false);
        });
    }

    /// Ends a suspended call that did not return.
    pub fn give_up(&mut self, frame: &Frame<O::Open>, ending: Ending) {
        let end = End::new(frame.last_seen, ending);
        self.close(&mut Status::default(), frame.thread, frame, &mut [], end, true);
    }

    #[inline(always)]
    fn close(
        &mut self,
        status: &mut Status,
        stack: u32,
        frame: &Frame<O::Open>,
        callers: &mut [Frame<O::Open>],
        end: End,
        was_suspended: bool,
    ) {
        let step = self.seen.map(|seen| &seen.step);
        let thread = match step {
            _ if end.is_at_earlier_jump => status.jumped_on,
            Some(step) if end.ending.has_time() => step.thread,
            _ => frame.thread,
        };
        let mut doubt = Doubt::None;
        if end.ending.has_time() {
            doubt = self.doubt(stack, thread, frame, end.time, was_suspended);
        }
        if self.is_crowded && self.leave_crowd(status, frame) {
            doubt = Doubt::UnknownThread;
        }
        // Only a call's own exit has fields that describe it.
        let exit = step.filter(|_| end.is_own_exit).and_then(|step| step.selected);
        let slice = Slice {
            is_selected: both(frame.selected, exit),
            open: frame,
            stack,
            thread,
            end: end.time,
            ending: end.ending,
            is_own_exit: end.is_own_exit,
            is_at_earlier_jump: end.is_at_earlier_jump,
            was_suspended,
            doubt,
            is_across_clocks: false,
        };
        self.observer.end(slice, callers, self.seen, self.facts);
    }

    /// Returns whether the exit could as well be that of another open call.
    #[cold]
    fn leave_crowd(&self, status: &mut Status, frame: &Frame<O::Open>) -> bool {
        let Some(Act::Leave(exit)) = self.seen.map(|seen| seen.step.act) else { return false };
        let has_rivals =
            status.open_calls.get(&(frame.kind, exit.label)).is_some_and(|open| open.1);
        for label in [Some(frame.label), None] {
            if let Some((count, _)) = status.open_calls.get_mut(&(frame.kind, label)) {
                *count = count.saturating_sub(1);
            }
        }
        has_rivals
    }

    #[inline(always)]
    fn doubt(
        &self,
        stack: u32,
        thread: u32,
        frame: &Frame<O::Open>,
        end: i64,
        was_suspended: bool,
    ) -> Doubt {
        let topic = if frame.kind == SliceKind::Syscall { Topic::Syscalls } else { Topic::Calls };
        let own = self.facts.doubt(topic, thread, frame.begin, end);
        if stack == thread && !was_suspended {
            return own;
        }
        // A goroutine or coroutine may have run on any thread of its process in between.
        let last = self.facts.entities.thread(thread);
        let others =
            last.pid.map(|pid| self.facts.losses.of_migration(last.run, pid, frame.begin, end));
        let first = self.facts.doubt(topic, frame.thread, frame.begin, end);
        own.max(first).max(others.unwrap_or(Doubt::None))
    }
}
