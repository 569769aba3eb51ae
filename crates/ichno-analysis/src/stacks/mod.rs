//! Pairs the entries and exits of calls, and survives those that are missing.
//!
//! A call ends by its own exit, by an exception, or by a jump to other code. A call whose end the
//! trace does not show is closed as soon as a later step proves that it is over.

mod frames;

pub use frames::{DEPTH, Frame, Phase, Stack};

use crate::walk::{Act, CallKind, Callee, FrameMeaning, Step, Target};

/// How many calls that never ended are passed over in search of a frame that is used again, or of
/// the calls that an exception has left.
const SEARCH: usize = 1 << 10;

/// How a call came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Return,
    Exception,
    /// It jumped to code whose return is not in the trace, and its time stops at the jump.
    TailCall,
    /// The trace does not say, and the time is only that by which the call was over.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub time: i64,
    pub ending: Ending,
    /// The step that is being settled is this very call's exit.
    pub is_own_exit: bool,
}

impl End {
    fn new(time: i64, ending: Ending) -> Self {
        Self { time, ending, is_own_exit: false }
    }
}

/// Gets a call that has ended, the calls below it, and its end.
pub trait Close<T>: FnMut(Frame<T>, &mut [Frame<T>], End) {}
impl<T, F: FnMut(Frame<T>, &mut [Frame<T>], End)> Close<T> for F {}

/// The stacks, by [`Step::stack`].
pub struct Stacks<T>(Vec<Stack<T>>);

impl<T> Default for Stacks<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Stacks<T> {
    #[inline]
    pub fn of(&mut self, thread: u32) -> &mut Stack<T> {
        if self.0.len() <= thread as usize {
            self.0.resize_with(thread as usize + 1, Stack::default);
        }
        &mut self.0[thread as usize]
    }

    /// Closes the calls that `step` ends, and returns whether it is an exit that found its entry.
    /// The caller then pushes the frame for an entry.
    #[inline]
    pub fn settle(&mut self, step: &Step, mut close: impl Close<T>) -> bool {
        let close = &mut close;
        match step.act {
            Act::Enter(callee) => self.of(step.stack).enter(callee, step.time, close),
            Act::Leave(callee) => return self.of(step.stack).leave(callee, step.time, close),
            Act::Jump(callee, target) => {
                return self.of(step.stack).jump(callee, target, step.time, close);
            }
            Act::Unwind { frame, landing } => {
                self.of(step.stack).unwind(frame, landing, step.time, close)
            }
            Act::Switch { from, was_unknown: true, .. } => {
                let frames = std::mem::take(self.of(step.unknown_thread));
                std::mem::replace(self.of(from), frames).close_all(step.time, close);
            }
            _ => {}
        }
        false
    }

    /// Closes all calls at `time`. `close` also gets each one's thread.
    pub fn finish(self, time: i64, mut close: impl FnMut(u32, Frame<T>, &mut [Frame<T>], End)) {
        for (mut stack, thread) in self.0.into_iter().zip(0..) {
            let mut close = |frame, below: &mut [Frame<T>], end| close(thread, frame, below, end);
            stack.close_all(time, &mut close);
        }
    }
}

impl<T> Stack<T> {
    pub fn close_all(&mut self, time: i64, close: &mut impl Close<T>) {
        self.end_jump(close);
        self.abandon(0, time, close);
    }

    /// Closes the calls from `depth` on, whose ends are not in the trace.
    #[inline]
    fn abandon(&mut self, depth: usize, time: i64, close: &mut impl Close<T>) {
        while self.len() > depth {
            self.close_top(End::new(time, Ending::Unknown), close);
        }
    }

    /// Closes the innermost call, and those that had jumped to it.
    #[inline]
    fn close_top(&mut self, mut end: End, close: &mut impl Close<T>) {
        while let Some(frame) = self.pop() {
            close(frame, self, end);
            if self.last().is_none_or(|below| below.phase != Phase::Continued) {
                break;
            }
            end.is_own_exit = false;
        }
    }

    /// Ends the innermost call if it has jumped, now that no recorded call can be the target.
    #[inline]
    pub fn end_jump(&mut self, close: &mut impl Close<T>) {
        if let Some(&Frame { phase: Phase::Jumped(time), .. }) = self.last() {
            self.close_top(End::new(time, Ending::TailCall), close);
        }
    }

    #[inline]
    fn enter(&mut self, callee: Callee, time: i64, close: &mut impl Close<T>) {
        // A loop that calls one function again and again also enters it in the frame that it has
        // just left. Compilers do not jump to a function's own entry, so that is no tail call.
        if let Some(top) = self.last_mut()
            && matches!(top.phase, Phase::Jumped(_))
            && top.frame == callee.frame
            && !top.is(callee)
        {
            top.phase = Phase::Continued;
        } else {
            self.end_jump(close);
            if let Some(depth) = self.superseded(callee) {
                self.abandon(depth, time, close);
            }
        }
        if self.len() >= DEPTH {
            self.halve(|frame, below| close(frame, below, End::new(time, Ending::Unknown)));
        }
    }

    /// The depth from which calls must be over, by `longjmp` or an exception, if `callee` begins.
    #[inline]
    fn superseded(&self, callee: Callee) -> Option<usize> {
        let top = self.last()?;
        let top_depth = self.len() - 1;
        if callee.kind == CallKind::Syscall {
            // System calls do not nest.
            return (top.kind == CallKind::Syscall).then_some(top_depth);
        }
        if callee.frame == 0 {
            return None;
        }
        if top.frame == callee.frame && callee.meaning != FrameMeaning::Exclusive {
            if top.phase != Phase::Returning {
                return None;
            }
            let in_frame = self.iter().rev().take_while(|open| open.frame == callee.frame);
            return Some(self.len() - in_frame.count());
        }
        if !callee.has_address() {
            return top.is(callee).then_some(top_depth);
        }
        // The stack grows down. A call in a higher frame may be the new call's caller, and a span
        // may hold it, so the search ends at either.
        let deeper = self.iter().rev().take_while(|open| (1..=callee.frame).contains(&open.frame));
        let above = deeper.take(SEARCH).position(|open| open.is(callee))?;
        Some(top_depth - above)
    }

    /// Brings the call that an exit names to the top, and returns whether there is one.
    #[inline]
    fn surface(&mut self, callee: Callee, time: i64, close: &mut impl Close<T>) -> bool {
        self.end_jump(close);
        if callee.kind == CallKind::Syscall {
            return self.last().is_some_and(|top| top.is(callee));
        }
        let Some(depth) = self.find(callee) else { return false };
        // Even a call that seemed to have jumped away was still running, if this is its exit.
        self[depth].phase = Phase::Running;
        self.abandon(depth + 1, time, close);
        true
    }

    #[inline]
    fn leave(&mut self, callee: Callee, time: i64, close: &mut impl Close<T>) -> bool {
        if !self.surface(callee, time, close) {
            return false;
        }
        self.close_top(End { time, ending: Ending::Return, is_own_exit: true }, close);
        if callee.frame != 0
            && let Some(top) = self.last_mut().filter(|top| top.frame == callee.frame)
        {
            top.phase = Phase::Returning;
        }
        true
    }

    fn jump(&mut self, callee: Callee, to: Target, time: i64, close: &mut impl Close<T>) -> bool {
        if !self.surface(callee, time, close) {
            return false;
        }
        let top = self.last_mut().expect("the call was found");
        top.phase = Phase::Jumped(time);
        if to == Target::Unrecorded {
            self.end_jump(close);
        }
        true
    }

    /// Ends the calls whose frames lie between `frame` and `landing`.
    fn unwind(&mut self, frame: u64, landing: u64, time: i64, close: &mut impl Close<T>) {
        self.end_jump(close);
        // The frames of callers rise. A call that breaks that order was over before the exception.
        let mut lowest = frame.saturating_add(1);
        loop {
            let mut innermost = self.iter().enumerate().rev().take(SEARCH);
            let found = innermost.find(|(_, open)| open.frame >= lowest);
            let Some((depth, open)) = found.filter(|(_, open)| open.frame < landing) else {
                return;
            };
            lowest = open.frame;
            self.abandon(depth + 1, time, close);
            self.close_top(End::new(time, Ending::Exception), close);
        }
    }
}

#[cfg(test)]
mod tests;
