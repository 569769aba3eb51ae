//! Takes what a process sends when it joins: the events that it has retained, and its mappings.

use foldhash::HashSet;
use ichno_capture::Thread;
use ichno_ring::layout::Kept;

use crate::clock::namespace_offset_ns;
use crate::{Content, Event};

/// Past this, those that have been seen are forgotten. One can come twice only within moments.
const MOST_REMEMBERED: usize = 1 << 20;

/// By process, number and time.
#[derive(Default)]
pub(super) struct Retained(HashSet<(u32, u32, u64)>);

impl Retained {
    /// `None` for a record that has come before, or that no tracer writes.
    pub fn take<'a>(&mut self, record: &'a [u8]) -> Option<(Thread, Event<'a>)> {
        let (head, payload) = record.split_first_chunk()?;
        let Kept { ns, pid, tid, number, class, cpu, mut name } = Kept::from_bytes(*head);
        name[15] = 0;
        let time = ns
            .checked_add_signed(namespace_offset_ns())
            .filter(|&time| time <= ichno_ring::sys::monotonic_ns())?;
        if self.0.len() == MOST_REMEMBERED {
            self.0.clear();
        }
        let event =
            Event { time, cpu: cpu.into(), content: Content::Tracepoint { class, payload } };
        self.0.insert((pid, number, ns)).then_some((Thread { pid, tid, name }, event))
    }
}

/// The text of a process's mappings, so far.
#[derive(Default)]
pub(super) struct MappingsText(Vec<u8>);

impl MappingsText {
    const MOST_BYTES: usize = 16 << 20;

    /// Returns the whole text after its last piece.
    pub fn add(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        if self.0.len() < Self::MOST_BYTES {
            self.0.extend(piece);
        }
        piece.is_empty().then(|| std::mem::take(&mut self.0))
    }
}
