//! Merges lanes by time into batches, looking at nothing but the times.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex};

use crate::lane::{Lane, Piece};
use crate::scan::{Chunk, Entry, NO_TIME};
use crate::{Event, Item};

/// The events in a batch whose text stays in a core's cache.
pub(crate) const BATCH_EVENTS: usize = 2048;
/// A batch also ends once it has this many bytes of the trace for each event that it may have.
const BYTES_PER_EVENT: u64 = 512;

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

/// A lane that other threads may read ahead in.
#[derive(Debug)]
pub(crate) struct Feed(Mutex<(Lane, VecDeque<Piece>)>);

impl Feed {
    pub fn read_ahead(&self) {
        let Ok(mut guard) = self.0.try_lock() else { return };
        let (lane, ready) = &mut *guard;
        if !ready.is_empty() {
            return;
        }
        let mut bytes = 0;
        while bytes < lane.source().block_bytes / 2 && ready.len() < 64 {
            let Some(piece) = lane.next() else { break };
            if let Piece::Events(chunk) = &piece {
                bytes += chunk.window().limit() / 8;
            }
            ready.push_back(piece);
        }
    }

    /// The next piece, and whether more are ready.
    fn take(&self) -> Option<(Piece, bool)> {
        let (lane, ready) = &mut *self.0.lock().expect("a lane does not panic");
        Some((ready.pop_front().or_else(|| lane.next())?, !ready.is_empty()))
    }
}

#[derive(Debug)]
struct Cursor {
    feed: Arc<Feed>,
    /// What is due at the cursor's key; `None` until the lane is first read.
    piece: Option<Piece>,
    next_entry: usize,
    /// The number of the batch that holds the current chunk, and its index there.
    listed: Option<(u64, u32)>,
}

/// Ordered by time, then stream rank, then the number of forks before it in that stream.
#[derive(Debug)]
struct Due {
    time: i64,
    rank: u64,
    cursor: Box<Cursor>,
}

impl Due {
    fn new(time: i64, rank: u64, lane: Lane) -> Self {
        let feed = Arc::new(Feed(Mutex::new((lane, VecDeque::new()))));
        Self {
            time,
            rank,
            cursor: Box::new(Cursor { feed, piece: None, next_entry: 0, listed: None }),
        }
    }
}

impl Ord for Due {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |due: &Self| i128::from(due.time) << 64 | i128::from(due.rank);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Due {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Due {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Due {}

#[derive(Debug)]
pub(crate) struct Merger {
    waiting: BinaryHeap<Reverse<Due>>,
    opening_notes: Vec<Item>,
    batches: u64,
    pub batch_events: usize,
    pub previous: Option<Entry>,
    /// Lanes that ran dry during the last batch.
    pub hungry: Vec<Arc<Feed>>,
}

impl Merger {
    pub fn new(lanes: impl IntoIterator<Item = Lane>, opening_notes: Vec<Item>) -> Self {
        let due =
            |lane: Lane| Reverse(Due::new(NO_TIME, (lane.source().stream.rank as u64) << 40, lane));
        let waiting = lanes.into_iter().map(due).collect();
        Self {
            waiting,
            opening_notes,
            batches: 0,
            batch_events: BATCH_EVENTS,
            previous: None,
            hungry: Vec::new(),
        }
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        self.batches += 1;
        self.hungry.clear();
        let mut batch = Batch {
            events: Vec::with_capacity(self.batch_events),
            notes: self.opening_notes.drain(..).map(|note| (0, note)).collect(),
            previous: self.previous,
            chunks: Vec::new(),
        };
        let mut bytes = 0;
        let mut current = self.waiting.pop().map(|due| due.0);
        while batch.events.len() + batch.notes.len() < self.batch_events
            && bytes < BYTES_PER_EVENT * self.batch_events as u64
            && let Some(due) = &mut current
        {
            if !self.emit(due, &mut batch) {
                match self.load(due) {
                    Some(loaded) => bytes += loaded,
                    None => current = self.waiting.pop().map(|due| due.0),
                }
            }
            if let Some(due) = &mut current
                && let Some(mut top) = self.waiting.peek_mut()
                && top.0 < *due
            {
                mem::swap(&mut top.0, due);
            }
        }
        self.waiting.extend(current.map(Reverse));
        if let Some(&(chunk, entry)) = batch.events.last() {
            self.previous = Some(batch.chunks[chunk as usize].entries[entry as usize]);
        }
        let is_empty = batch.events.is_empty() && batch.notes.is_empty();
        (!is_empty || !self.waiting.is_empty()).then_some(batch)
    }

    /// Moves what `due` has before every other lane into `batch`. Returns whether any is left.
    #[inline]
    fn emit(&mut self, due: &mut Due, batch: &mut Batch) -> bool {
        let cursor = &mut *due.cursor;
        let Some(Piece::Events(chunk)) = &cursor.piece else {
            if let Some(Piece::Note(_, item)) = cursor.piece.take() {
                batch.notes.push((batch.events.len(), item));
            }
            return false;
        };
        let index = match cursor.listed {
            Some((number, index)) if number == self.batches => index,
            _ => {
                batch.chunks.push(chunk.clone());
                cursor.listed.insert((self.batches, batch.chunks.len() as u32 - 1)).1
            }
        };
        let bound = self.waiting.peek().map_or(i64::MAX, |Reverse(other)| {
            other.time.saturating_sub(i64::from(other.rank < due.rank))
        });
        loop {
            batch.events.push((index, cursor.next_entry as u32));
            cursor.next_entry += 1;
            let Some(entry) = chunk.entries.get(cursor.next_entry) else { return false };
            if entry.time > bound || batch.events.len() >= self.batch_events {
                due.time = entry.time;
                return true;
            }
        }
    }

    /// Gives `due` its next piece, and returns the bytes in it; `None` at the lane's end.
    fn load(&mut self, due: &mut Due) -> Option<u64> {
        loop {
            let (piece, has_more) = due.cursor.feed.take()?;
            let bytes;
            (due.time, bytes) = match piece {
                Piece::Fork(time, lane) => {
                    self.waiting.push(Reverse(Due::new(time, due.rank + 1, *lane)));
                    continue;
                }
                Piece::Note(time, _) => (time, 0),
                Piece::Events(ref chunk) => (chunk.entries[0].time, chunk.window().limit() / 8),
            };
            if !has_more {
                self.hungry.push(due.cursor.feed.clone());
            }
            (due.cursor.piece, due.cursor.next_entry, due.cursor.listed) = (Some(piece), 0, None);
            return Some(bytes);
        }
    }
}
