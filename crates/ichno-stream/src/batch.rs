//! A part of the merged stream, which one thread works on.

use std::sync::Arc;

use crate::chunk::{Chunk, Entry};
use crate::event::Event;
use crate::item::Item;

/// Consecutive items of the merged stream.
#[derive(Debug, Default)]
pub struct Batch {
    /// In the order of their first events.
    pub chunks: Vec<Arc<Chunk>>,
    /// Each event's chunk, and its entry there.
    pub events: Vec<(u32, u32)>,
    /// Every other item, after the given number of events.
    pub notes: Vec<(usize, Item)>,
    /// The last event before this batch.
    pub previous: Option<Entry>,
}

impl Batch {
    /// The events, without the notes between them.
    #[inline]
    pub fn events(&self) -> impl ExactSizeIterator<Item = (&Chunk, &Entry)> {
        self.events.iter().map(|&(chunk, entry)| {
            let chunk = &*self.chunks[chunk as usize];
            (chunk, &chunk.entries[entry as usize])
        })
    }

    pub fn into_items(mut self) -> BatchItems {
        self.notes.reverse();
        BatchItems { batch: self, next_event: 0 }
    }
}

#[derive(Debug, Default)]
pub struct BatchItems {
    /// Its notes are reversed.
    batch: Batch,
    next_event: usize,
}

impl Iterator for BatchItems {
    type Item = Item;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        if let Some((_, note)) = self.batch.notes.pop_if(|(after, _)| *after == self.next_event) {
            return Some(note);
        }
        let &(chunk, entry) = self.batch.events.get(self.next_event)?;
        self.next_event += 1;
        let chunk = &self.batch.chunks[chunk as usize];
        Some(Item::Event(Event::new(chunk, &chunk.entries[entry as usize])))
    }
}
