//! The open calls of one thread or goroutine, with a search that is quick at any depth.

use std::ops::{Deref, DerefMut};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::step::{Callee, SliceKind, Step};

/// A stack this deep forgets half of its calls, so that entries without exits take bounded memory.
pub const DEPTH: usize = 1 << 16;
/// An exit is compared with this many of the innermost calls before the index is asked.
const NEAR: usize = 64;

/// A slice that has begun. `data` is what the observer keeps with it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Frame<T> {
    pub kind: SliceKind,
    /// For a pair, the class of its first event.
    pub label: u32,
    pub begin: i64,
    /// The number, thread, stack, stream and selection of the step that began it.
    pub step: u64,
    pub thread: u32,
    pub stack: u32,
    pub stream: u32,
    pub selected: Option<bool>,
    /// The last time at which a call inside it began or ended.
    pub last_seen: i64,
    /// As in [`Callee`].
    pub(crate) frame: u64,
    pub(crate) is_unique: bool,
    pub(crate) phase: Phase,
    /// Another beginning that its end would match was open at the same time.
    pub(crate) has_rival: bool,
    /// It can have many ends, and has had one.
    pub(crate) has_ended: bool,
    pub data: T,
}

/// What a call is doing, as far as tail calls are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    /// It left by a jump when last seen. The next step tells whether it goes on in a recorded call.
    Jumped,
    /// It jumped to the call above it, and ends when that one does.
    Continued,
    /// A later call in the same frame has returned. If that was a tail call, this one returns next.
    Returning,
}

impl<T> Frame<T> {
    #[inline]
    pub(crate) fn new(callee: Callee, label: u32, step: &Step, data: T) -> Self {
        Self {
            kind: callee.kind,
            label,
            begin: step.time,
            step: step.number,
            thread: step.thread,
            stack: step.stack,
            stream: step.stream,
            selected: step.selected,
            last_seen: step.time,
            frame: callee.frame,
            is_unique: callee.is_unique(),
            phase: Phase::Running,
            has_rival: false,
            has_ended: false,
            data,
        }
    }

    #[inline]
    pub(super) fn is(&self, callee: Callee) -> bool {
        self.kind == callee.kind
            && self.frame == callee.frame
            && callee.label.is_none_or(|label| label == self.label)
    }

    fn key(&self) -> Key {
        (self.kind, self.frame, Some(self.label))
    }

    /// The keys of the exits that can end this call. One without a name cannot reach below a floor.
    fn keys(&self, is_above_floor: bool) -> impl Iterator<Item = Key> + use<T> {
        let nameless = is_above_floor.then_some((self.kind, self.frame, None));
        std::iter::once(self.key()).chain(nameless)
    }
}

type Key = (SliceKind, u64, Option<u32>);

/// The outermost call comes first.
pub struct Stack<T> {
    frames: Vec<Frame<T>>,
    /// How many of the first `indexed` calls each exit would match. It is filled only by a search
    /// that gets past the innermost calls, so that an ordinary trace never pays for it.
    index: HashMap<Key, u32>,
    indexed: usize,
    /// Calls above this depth were forgotten, so an exit without a name cannot be matched below it.
    floor: usize,
    /// The least depth that it has had since it was saved.
    shallowest: usize,
}

/// How a stack differs from the one that was saved before it.
#[derive(Serialize, Deserialize)]
pub struct SavedStack<T> {
    /// These outer calls are the same.
    kept: usize,
    frames: Box<[Frame<T>]>,
    floor: usize,
}

impl<T> SavedStack<T> {
    pub fn is_empty(&self) -> bool {
        self.kept == 0 && self.frames.is_empty() && self.floor == 0
    }
}

impl<T: Clone> Stack<T> {
    pub fn save(&mut self) -> SavedStack<T> {
        // Only the innermost call is ever changed.
        let kept = self.shallowest.saturating_sub(1);
        self.shallowest = self.len();
        SavedStack { kept, frames: self.frames[kept..].into(), floor: self.floor }
    }

    /// The stack as it was at the first of these saves, which come latest first.
    pub fn restore<'a>(saves: impl Iterator<Item = &'a SavedStack<T>>) -> Self
    where
        T: 'a,
    {
        let mut stack = Self::default();
        let mut missing = usize::MAX;
        for save in saves {
            if missing == usize::MAX {
                stack.floor = save.floor;
            }
            let taken = missing.saturating_sub(save.kept).min(save.frames.len());
            stack.frames.extend(save.frames[..taken].iter().rev().cloned());
            missing = missing.min(save.kept);
            if missing == 0 {
                break;
            }
        }
        stack.frames.reverse();
        stack
    }
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { frames: Vec::new(), index: HashMap::default(), indexed: 0, floor: 0, shallowest: 0 }
    }
}

impl<T> Deref for Stack<T> {
    type Target = [Frame<T>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.frames
    }
}

impl<T> DerefMut for Stack<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.frames
    }
}

impl<T> Stack<T> {
    /// Adds a call that begins at `time`. It is made in its place, since a copy stalls the processor.
    #[inline(always)]
    pub fn push(&mut self, time: i64, make: impl FnOnce() -> Frame<T>) {
        if let Some(caller) = self.frames.last_mut() {
            caller.last_seen = time;
        }
        self.frames.extend(std::iter::once_with(make));
    }

    pub fn pop(&mut self) -> Option<Frame<T>> {
        self.release_top(self.len().checked_sub(1)?);
        self.frames.pop()
    }

    /// As [`pop`](Self::pop) on a stack that is not empty, without the copy.
    #[inline(always)]
    pub(super) fn drop_top(&mut self) {
        let depth = self.len() - 1;
        self.release_top(depth);
        self.frames.truncate(depth);
    }

    #[inline(always)]
    fn release_top(&mut self, depth: usize) {
        if depth < self.indexed {
            self.unindex_top();
        }
        self.floor = self.floor.min(depth);
        self.shallowest = self.shallowest.min(depth);
    }

    /// Frees the memory of an empty stack.
    pub fn shrink(&mut self) {
        self.frames.shrink_to_fit();
        self.index.shrink_to_fit();
    }

    #[cold]
    fn unindex_top(&mut self) {
        self.indexed -= 1;
        for key in self.frames[self.indexed].keys(self.indexed >= self.floor) {
            let count = self.index.get_mut(&key).expect("the call is in the index");
            *count -= 1;
            if *count == 0 {
                self.index.remove(&key);
            }
        }
    }

    /// The depth of the innermost call that this exit can end. The caller pops all above it, which
    /// pays for a long search.
    #[inline]
    pub fn find(&mut self, callee: Callee) -> Option<usize> {
        let floor = if callee.label.is_none() { self.floor } else { 0 };
        let near = self.len().saturating_sub(NEAR).max(floor);
        match self.frames[near..].iter().rposition(|open| open.is(callee)) {
            Some(position) => Some(near + position),
            None if near == floor => None,
            None => self.find_far(callee),
        }
    }

    #[cold]
    fn find_far(&mut self, callee: Callee) -> Option<usize> {
        for (depth, frame) in self.frames.iter().enumerate().skip(self.indexed) {
            for key in frame.keys(depth >= self.floor) {
                *self.index.entry(key).or_default() += 1;
            }
        }
        self.indexed = self.frames.len();
        self.index.get(&(callee.kind, callee.frame, callee.label))?;
        self.frames.iter().rposition(|open| open.is(callee))
    }

    /// Forgets half of the calls, each of which goes to `forget` with the calls below it.
    ///
    /// Calls that never ended pile up on top of the callers that will still return, and repeat
    /// themselves. So the first to go are those that a later call covers, then the innermost of
    /// the rest. The latest quarter always stays.
    #[cold]
    pub(super) fn halve(&mut self, mut forget: impl FnMut(&Frame<T>, &mut [Frame<T>])) {
        let candidates = self.len() - self.len() / 4;
        let mut seen = HashSet::default();
        let mut is_covered = vec![false; self.len()];
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            is_covered[depth] = !seen.insert(frame.key());
        }
        let covered = (0..candidates).filter(|&depth| is_covered[depth]);
        let uncovered = (0..candidates).rev().filter(|&depth| !is_covered[depth]);
        let mut is_forgotten = vec![false; self.len()];
        for depth in covered.chain(uncovered).take(self.len() / 2) {
            is_forgotten[depth] = true;
        }

        let mut old = std::mem::take(self).frames;
        let mut unbroken = None;
        while let Some(frame) = old.pop() {
            if is_forgotten[old.len()] {
                // A call that had jumped to this one must not end with whichever now lies above it.
                if let Some(below) = old.last_mut().filter(|below| below.phase == Phase::Continued)
                {
                    below.phase = Phase::Running;
                }
                unbroken.get_or_insert(self.frames.len());
                forget(&frame, &mut old);
            } else {
                self.frames.push(frame);
            }
        }
        self.frames.reverse();
        self.floor = self.frames.len() - unbroken.unwrap_or(0);
    }
}
