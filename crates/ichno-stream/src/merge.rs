//! Merges cursors by time into batches, looking at nothing but the times.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex};

use crate::batch::Batch;
use crate::chunk::{Entry, NO_TIME};
use crate::cursor::{Cursor, Piece};
use crate::item::Item;

/// The events in a batch whose text stays in a core's cache.
pub(crate) const BATCH_EVENTS: usize = 2048;
/// A batch also ends once it has this many bytes of the trace for each event that it may have.
const BYTES_PER_EVENT: u64 = 512;

/// A cursor that other threads may read ahead in.
#[derive(Debug)]
pub(crate) struct Feed(Mutex<(Cursor, VecDeque<Piece>)>);

impl Feed {
    pub fn read_ahead(&self) {
        let Ok(mut guard) = self.0.try_lock() else { return };
        let (cursor, ready) = &mut *guard;
        if !ready.is_empty() {
            return;
        }
        let mut bytes = 0;
        while bytes < cursor.source().block_bytes / 2 && ready.len() < 64 {
            let Some(piece) = cursor.next() else { break };
            if let Piece::Events(chunk) = &piece {
                bytes += chunk.window().limit() / 8;
            }
            ready.push_back(piece);
        }
    }

    /// The next piece, and whether more are ready.
    fn take(&self) -> Option<(Piece, bool)> {
        let (cursor, ready) = &mut *self.0.lock().expect("a cursor does not panic");
        Some((ready.pop_front().or_else(|| cursor.next())?, !ready.is_empty()))
    }
}

#[derive(Debug)]
struct Position {
    feed: Arc<Feed>,
    /// What is due at the position's key; `None` until the cursor is first read.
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
    position: Box<Position>,
}

impl Due {
    fn new(time: i64, rank: u64, cursor: Cursor) -> Self {
        let feed = Arc::new(Feed(Mutex::new((cursor, VecDeque::new()))));
        Self {
            time,
            rank,
            position: Box::new(Position { feed, piece: None, next_entry: 0, listed: None }),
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
    /// Cursors that ran dry during the last batch.
    pub hungry: Vec<Arc<Feed>>,
}

impl Merger {
    pub fn new(cursors: impl IntoIterator<Item = Cursor>, opening_notes: Vec<Item>) -> Self {
        let due = |cursor: Cursor| {
            Reverse(Due::new(NO_TIME, (cursor.source().stream.rank as u64) << 40, cursor))
        };
        let waiting = cursors.into_iter().map(due).collect();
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

    /// Moves what `due` has before every other cursor into `batch`. Returns whether any is left.
    #[inline]
    fn emit(&mut self, due: &mut Due, batch: &mut Batch) -> bool {
        let position = &mut *due.position;
        let Some(Piece::Events(chunk)) = &position.piece else {
            if let Some(Piece::Note(_, item)) = position.piece.take() {
                batch.notes.push((batch.events.len(), item));
            }
            return false;
        };
        let index = match position.listed {
            Some((number, index)) if number == self.batches => index,
            _ => {
                batch.chunks.push(chunk.clone());
                position.listed.insert((self.batches, batch.chunks.len() as u32 - 1)).1
            }
        };
        let bound = self.waiting.peek().map_or(i64::MAX, |Reverse(other)| {
            other.time.saturating_sub(i64::from(other.rank < due.rank))
        });
        loop {
            batch.events.push((index, position.next_entry as u32));
            position.next_entry += 1;
            let Some(entry) = chunk.entries.get(position.next_entry) else { return false };
            if entry.time > bound || batch.events.len() >= self.batch_events {
                due.time = entry.time;
                return true;
            }
        }
    }

    /// Gives `due` its next piece, and returns the bytes in it; `None` at the cursor's end.
    fn load(&mut self, due: &mut Due) -> Option<u64> {
        loop {
            let (piece, has_more) = due.position.feed.take()?;
            let bytes;
            (due.time, bytes) = match piece {
                Piece::Fork(time, cursor) => {
                    self.waiting.push(Reverse(Due::new(time, due.rank + 1, *cursor)));
                    continue;
                }
                Piece::Note(time, _) => (time, 0),
                Piece::Events(ref chunk) => (chunk.entries[0].time, chunk.window().limit() / 8),
            };
            if !has_more {
                self.hungry.push(due.position.feed.clone());
            }
            due.position.piece = Some(piece);
            due.position.next_entry = 0;
            due.position.listed = None;
            return Some(bytes);
        }
    }
}
