//! Counts events and losses, on all cores and without merging.

use std::sync::Mutex;

use crate::chunk::NO_TIME;
use crate::cursor::{Cursor, Piece};
use crate::item::Item;
use crate::loss::LossKind;
use crate::parallel::{lock, on_all_cores};
use crate::reader::Reader;

const PARTITION_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Summary {
    /// Events of each class, in the order of [`Catalog::classes`](crate::catalog::Catalog::classes).
    pub by_class: Vec<u64>,
    /// By rank.
    pub streams: Vec<StreamSummary>,
}

/// Counts of losses are 128 bits wide, since a corrupt total can be anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamSummary {
    pub events: u64,
    /// The times of the earliest and the latest event.
    pub range: Option<(i64, i64)>,
    pub lost_events: u128,
    pub lost_packets: u128,
    /// Losses that may lie, in part or whole, outside the trace or the selected range.
    pub maybe_lost_events: u128,
    pub maybe_lost_packets: u128,
    /// The windows in which a process ran without its probes.
    pub unprobed_windows: u128,
}

impl StreamSummary {
    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.range = match (self.range, other.range) {
            (Some(a), Some(b)) => Some((a.0.min(b.0), a.1.max(b.1))),
            (a, b) => a.or(b),
        };
        self.lost_events += other.lost_events;
        self.lost_packets += other.lost_packets;
        self.maybe_lost_events += other.maybe_lost_events;
        self.maybe_lost_packets += other.maybe_lost_packets;
        self.unprobed_windows += other.unprobed_windows;
    }
}

/// Walks every selected event. Damage and warnings go to `report`, in no particular order.
pub fn summarize(reader: &Reader, report: impl FnMut(Item) + Send) -> Summary {
    let catalog = reader.catalog();
    let empty = Summary {
        by_class: vec![0; catalog.classes().count()],
        streams: vec![StreamSummary::default(); catalog.streams.len()],
    };
    let partitions = Mutex::new(reader.partitions(PARTITION_BYTES));
    let report = Mutex::new(report);
    let report = |item| lock(&report)(item);
    let parts = on_all_cores(|| {
        let mut summary = empty.clone();
        // The lock is released before the partition is read.
        while let Some(partition) = { lock(&partitions).next() } {
            for note in partition.notes {
                report(note);
            }
            let mut cursors: Vec<_> = partition.rest.map(Cursor::new).into_iter().collect();
            while let Some(cursor) = cursors.last_mut() {
                match cursor.next() {
                    None => drop(cursors.pop()),
                    Some(Piece::Fork(_, fork)) => cursors.insert(0, *fork),
                    Some(piece) => {
                        if let Some(note) = summary.count(piece) {
                            report(note);
                        }
                    }
                }
            }
        }
        summary
    });
    parts.iter().fold(empty, |mut total, part| {
        for (sum, count) in total.by_class.iter_mut().zip(&part.by_class) {
            *sum += count;
        }
        for (sum, stream) in total.streams.iter_mut().zip(&part.streams) {
            sum.add(stream);
        }
        total
    })
}

impl Summary {
    /// Returns an item that is not counted.
    fn count(&mut self, piece: Piece) -> Option<Item> {
        match piece {
            Piece::Events(chunk) => {
                let counts = &mut self.by_class[chunk.stream.trace.first_class..];
                let mut range = (i64::MAX, i64::MIN);
                for entry in &chunk.entries {
                    counts[entry.record.class as usize] += 1;
                    range = (range.0.min(entry.time), range.1.max(entry.time));
                }
                self.streams[chunk.stream.rank].add(&StreamSummary {
                    events: chunk.entries.len() as u64,
                    range: Some(range).filter(|range| range.0 != NO_TIME),
                    ..StreamSummary::default()
                });
            }
            Piece::Note(_, Item::Loss(loss)) => {
                let stream = &mut self.streams[loss.stream.rank];
                *match (loss.kind, loss.clipped) {
                    (LossKind::DiscardedEvents, false) => &mut stream.lost_events,
                    (LossKind::LostPackets, false) => &mut stream.lost_packets,
                    (LossKind::DiscardedEvents | LossKind::EarlierEvents, _) => {
                        &mut stream.maybe_lost_events
                    }
                    (LossKind::LostPackets | LossKind::EarlierPackets, _) => {
                        &mut stream.maybe_lost_packets
                    }
                    (LossKind::Unprobed, _) => &mut stream.unprobed_windows,
                } += u128::from(loss.count);
            }
            Piece::Note(_, item) => return Some(item),
            Piece::Fork(..) => {}
        }
        None
    }
}
