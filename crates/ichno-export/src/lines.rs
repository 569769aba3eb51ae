//! Formats batches on all cores, and writes them in order.

use std::io::{self, Write};

use ichno_stream::{Batch, Item, Reader, map_batches};

use crate::buffer::Buffer;

/// A batch's text, and its notes by their offsets in that text.
#[derive(Default)]
pub(crate) struct Lines {
    text: Buffer,
    notes: Vec<(usize, Item)>,
}

impl Lines {
    /// Calls `line` with the chunk and entry index of each of `batch`'s events.
    #[inline(always)]
    pub fn fill(&mut self, batch: &Batch, mut line: impl FnMut(&mut Buffer, usize, usize)) {
        self.text.clear();
        let mut done = 0;
        let stops = batch.notes.iter().map(|(after, note)| (*after, Some(note)));
        for (after, note) in stops.chain([(batch.events.len(), None)]) {
            for &(chunk, entry) in &batch.events[done..after] {
                line(&mut self.text, chunk as usize, entry as usize);
            }
            done = after;
            self.notes.extend(note.map(|note| (self.text.len(), note.clone())));
        }
    }
}

pub(crate) fn write<W: FnMut(Batch, &mut Lines)>(
    reader: &Reader,
    new_worker: impl Fn() -> W + Sync,
    out: &mut (dyn Write + Send),
    note: &mut (dyn FnMut(Item) + Send),
) -> io::Result<()> {
    map_batches(reader, new_worker, |lines: &mut Lines| {
        let mut written = 0;
        for (offset, item) in lines.notes.drain(..) {
            out.write_all(&lines.text.as_bytes()[written..offset])?;
            written = offset;
            note(item);
        }
        out.write_all(&lines.text.as_bytes()[written..])
    })
}
