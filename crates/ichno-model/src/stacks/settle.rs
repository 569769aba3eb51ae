//! What each step does to a stack.
//!
//! A call ends by its own exit, by an exception, or by a jump to other code. A call whose end the
//! trace does not show leaves the stack as soon as a later step proves that it is not running.

use super::stack::{DEPTH, Frame, Phase, Stack};
use crate::step::{Act, Callee, FrameMeaning, SliceKind, Target};

/// How many calls that never ended are passed over in search of a frame that is used again, or of
/// the calls that an exception has left.
const SEARCH: usize = 1 << 10;

/// How a slice came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Return,
    Exception,
    /// It jumped to code whose return is not in the trace, and its time stops at the jump.
    TailCall,
    /// It is over, but the trace does not say since when.
    Unknown,
    /// It had not ended when the trace did.
    Open,
}

impl Ending {
    #[inline]
    pub fn has_time(self) -> bool {
        !matches!(self, Self::Unknown | Self::Open)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// Where the ending has no time, this is the slice's last sign of life.
    pub time: i64,
    pub ending: Ending,
    /// The step that is being settled is this very call's exit.
    pub is_own_exit: bool,
    /// It ended at a jump before the step that is being settled.
    pub is_at_earlier_jump: bool,
}

impl End {
    #[inline]
    pub fn new(time: i64, ending: Ending) -> Self {
        Self { time, ending, is_own_exit: false, is_at_earlier_jump: false }
    }

    #[inline]
    pub fn own(time: i64, ending: Ending) -> Self {
        Self { is_own_exit: true, ..Self::new(time, ending) }
    }
}

/// Gets a call that has ended, the calls below it, and its end.
pub trait Close<T>: FnMut(&Frame<T>, &mut [Frame<T>], End) {}
impl<T, F: FnMut(&Frame<T>, &mut [Frame<T>], End)> Close<T> for F {}

impl<T> Stack<T> {
    /// Closes the calls that `act` ends, and returns whether it is an exit that found its entry.
    /// The caller then pushes the frame for an entry.
    #[inline(always)]
    pub fn settle(&mut self, act: Act, time: i64, close: &mut impl Close<T>) -> bool {
        match act {
            Act::Enter(callee) => self.enter(callee, close),
            Act::Leave(callee) => return self.leave(callee, time, close),
            Act::Jump(callee, target) => return self.jump(callee, target, time, close),
            Act::Unwind { frame, landing } => self.unwind(frame, landing, time, close),
            _ => {}
        }
        false
    }

    /// `ending` has no time.
    pub fn close_all(&mut self, ending: Ending, close: &mut impl Close<T>) {
        self.end_jump(close);
        while !self.is_empty() {
            self.close_top(End::new(0, ending), close);
        }
    }

    /// Closes the calls from `depth` on, whose ends are not in the trace.
    #[inline(always)]
    fn abandon(&mut self, depth: usize, close: &mut impl Close<T>) {
        while self.len() > depth {
            self.close_unusual(End::new(0, Ending::Unknown), close);
        }
    }

    /// Closes the innermost call, and those that had jumped to it.
    #[inline(always)]
    fn close_top(&mut self, mut end: End, close: &mut impl Close<T>) {
        while let Some((frame, callers)) = self.split_last_mut() {
            if !end.ending.has_time() {
                end.time = frame.last_seen;
            }
            if let Some(caller) = callers.last_mut() {
                caller.last_seen = end.time;
            }
            close(frame, callers, end);
            self.drop_top();
            if self.last().is_none_or(|below| below.phase != Phase::Continued) {
                break;
            }
            end.is_own_exit = false;
        }
    }

    /// Ends the innermost call if it has jumped, now that no recorded call can be the target.
    #[inline(always)]
    fn end_jump(&mut self, close: &mut impl Close<T>) {
        if let Some(&Frame { phase: Phase::Jumped, last_seen: time, .. }) = self.last() {
            let end = End { is_at_earlier_jump: true, ..End::new(time, Ending::TailCall) };
            self.close_unusual(end, close);
        }
    }

    #[inline(never)]
    fn close_unusual(&mut self, end: End, close: &mut impl Close<T>) {
        self.close_top(end, close);
    }

    #[inline(always)]
    fn enter(&mut self, callee: Callee, close: &mut impl Close<T>) {
        // A loop that calls one function again and again also enters it in the frame that it has
        // just left. Compilers do not jump to a function's own entry, so that is no tail call.
        if let Some(top) = self.last_mut()
            && top.phase == Phase::Jumped
            && top.frame == callee.frame
            && !top.is(callee)
        {
            top.phase = Phase::Continued;
        } else {
            self.end_jump(close);
            if let Some(depth) = self.superseded(callee) {
                self.abandon(depth, close);
            }
        }
        if self.len() >= DEPTH {
            self.halve(|frame, below| {
                let end = End::new(frame.last_seen, Ending::Unknown);
                close(frame, below, end);
            });
        }
    }

    /// The depth from which calls must be over, by `longjmp` or an exception, if `callee` begins.
    #[inline]
    fn superseded(&self, callee: Callee) -> Option<usize> {
        let top = self.last()?;
        let top_depth = self.len() - 1;
        if callee.kind == SliceKind::Syscall {
            // System calls do not nest.
            return (top.kind == SliceKind::Syscall).then_some(top_depth);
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
    #[inline(always)]
    fn surface(&mut self, callee: Callee, close: &mut impl Close<T>) -> bool {
        self.end_jump(close);
        if callee.kind == SliceKind::Syscall {
            return self.last().is_some_and(|top| top.is(callee));
        }
        let Some(depth) = self.find(callee) else { return false };
        // Even a call that seemed to have jumped away was still running, if this is its exit.
        self[depth].phase = Phase::Running;
        self.abandon(depth + 1, close);
        true
    }

    #[inline(always)]
    fn leave(&mut self, callee: Callee, time: i64, close: &mut impl Close<T>) -> bool {
        if !self.surface(callee, close) {
            return false;
        }
        self.close_top(End::own(time, Ending::Return), close);
        if callee.frame != 0
            && let Some(top) = self.last_mut().filter(|top| top.frame == callee.frame)
        {
            top.phase = Phase::Returning;
        }
        true
    }

    fn jump(&mut self, callee: Callee, to: Target, time: i64, close: &mut impl Close<T>) -> bool {
        if !self.surface(callee, close) {
            return false;
        }
        if to == Target::Unrecorded {
            self.close_top(End::new(time, Ending::TailCall), close);
        } else {
            let top = self.last_mut().expect("the call was found");
            top.phase = Phase::Jumped;
            top.last_seen = time;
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
            self.abandon(depth + 1, close);
            self.close_top(End::new(time, Ending::Exception), close);
        }
    }
}
