//! Each thread's open calls, which survive entries and exits that are missing.

use crate::walk::{Act, CallKind, Callee, Step};

/// A deeper stack forgets its outer half, so that entries without exits take bounded memory.
pub const DEPTH: usize = 1 << 16;
/// How far an exit looks for its entry, below calls that never returned.
const SEARCH: usize = 1 << 10;

/// How far an entry looks for a call that had its frame.
const RECENT: usize = 8;

#[derive(Clone, Copy)]
pub struct Frame<T> {
    pub kind: CallKind,
    pub label: u32,
    /// As in [`Callee`].
    pub frame: u64,
    pub begin: i64,
    pub data: T,
}

pub struct Stacks<T>(Vec<Vec<Frame<T>>>);

impl<T> Default for Stacks<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Gets a frame, the frames below it, and whether this is its own exit.
pub trait Close<T>: FnMut(Frame<T>, &mut [Frame<T>], bool) {}
impl<T, F: FnMut(Frame<T>, &mut [Frame<T>], bool)> Close<T> for F {}

impl<T> Stacks<T> {
    #[inline]
    pub fn of(&mut self, thread: u32) -> &mut Vec<Frame<T>> {
        if self.0.len() <= thread as usize {
            self.0.resize_with(thread as usize + 1, Vec::new);
        }
        &mut self.0[thread as usize]
    }

    /// Closes the frames that `step` ends, and returns whether it is an exit that found its entry.
    /// The caller then pushes the frame for an entry.
    #[inline]
    pub fn settle(&mut self, step: &Step, mut close: impl Close<T>) -> bool {
        if let Act::Switch { from, was_unknown: true, .. } = step.act {
            let frames = std::mem::take(self.of(step.unknown_thread));
            let stale = std::mem::replace(self.of(from), frames);
            close_all(stale, &mut close);
        }
        let stack = self.of(step.thread);
        let (callee, reach) = match step.act {
            // System calls do not nest.
            Act::Enter(callee @ Callee { kind: CallKind::Syscall, .. }) => {
                (Callee { label: None, ..callee }, 1)
            }
            Act::Leave(callee) => {
                (callee, if callee.kind == CallKind::Syscall { 1 } else { SEARCH })
            }
            Act::Enter(_) if stack.len() >= DEPTH => {
                close_all(stack.drain(..DEPTH / 2).collect(), &mut close);
                return false;
            }
            // A call whose frame is used again was left by `longjmp` or an exception.
            Act::Enter(callee @ Callee { frame: 1.., .. }) => (callee, RECENT),
            _ => return false,
        };
        let (Callee { kind, label, frame }, is_exit) = (callee, matches!(step.act, Act::Leave(_)));
        let is_it = |open: &Frame<T>| {
            (open.kind, open.frame) == (kind, frame)
                && label.is_none_or(|label| label == open.label)
        };
        let Some(above) = stack.iter().rev().take(reach).position(is_it) else { return false };
        for left in (0..=above).rev() {
            let frame = stack.pop().expect("it was found");
            close(frame, stack, is_exit && left == 0);
        }
        is_exit
    }

    /// With each thread's number.
    pub fn finish(self, mut close: impl FnMut(u32, Frame<T>, &mut [Frame<T>])) {
        for (stack, thread) in self.0.into_iter().zip(0..) {
            close_all(stack, &mut |frame, below: &mut [Frame<T>], _| close(thread, frame, below));
        }
    }
}

fn close_all<T>(mut stack: Vec<Frame<T>>, close: &mut impl Close<T>) {
    while let Some(frame) = stack.pop() {
        close(frame, &mut stack, false);
    }
}
