//! The setting that would have avoided a loss.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ichno_model::{Shortage, shortage_hint};
use ichno_stream::{Item, LossKind, Producer, Reader};

pub(super) struct Advice {
    /// The traces whose oldest files were deleted.
    trimmed: HashSet<usize>,
    /// By producer and whether it overwrote: the most bytes missing at one place, and a packet's.
    worst: BTreeMap<(Producer, bool), (u64, u64)>,
    others: BTreeSet<String>,
}

impl Advice {
    pub fn new(reader: &Reader) -> Self {
        let counters =
            reader.catalog().streams.iter().filter(|stream| stream.counts_deleted_events());
        let trimmed = counters.map(|stream| stream.trace.number).collect();
        Self { trimmed, worst: BTreeMap::new(), others: BTreeSet::new() }
    }

    pub fn note(&mut self, item: &Item) {
        let Item::Loss(loss) = item else { return };
        let stream = loss.stream();
        let producer = stream.trace.producer;
        let facts = loss.circumstances();
        let is_late = matches!(loss.kind(), LossKind::EarlierPackets | LossKind::EarlierEvents);
        let hint = if stream.counts_deleted_events()
            || (is_late && self.trimmed.contains(&stream.trace.number))
        {
            shortage_hint(producer, Shortage::Deleted)
        } else if is_late {
            shortage_hint(producer, Shortage::LateStart)
        } else if loss.kind() == LossKind::Unprobed {
            "the kernel's probes reach a new process only after it has begun to run: probing a \
             private copy of the file, which no other process maps, leaves no gap"
                .to_owned()
        } else if stream.counts_missed_events() {
            "the kernel skips an event that comes while a probe is running on the same CPU: a \
             larger buffer does not help, but recording fewer kinds of kernel events may"
                .to_owned()
        } else {
            let is_packets = loss.kind() == LossKind::LostPackets;
            let is_overwritten = is_packets || facts.is_overwritten;
            let unit = if is_packets { facts.packet_bytes } else { facts.event_bytes };
            let worst = self.worst.entry((producer, is_overwritten)).or_default();
            worst.0 = worst.0.max(loss.count().saturating_mul(unit));
            worst.1 = worst.1.max(facts.packet_bytes);
            if loss.count() != 1 || is_overwritten || !producer.follows_lttng() {
                return;
            }
            "a single lost event may have been larger than a packet, and then lies anywhere in its \
             possible window"
                .to_owned()
        };
        self.others.insert(hint);
    }

    pub fn finish(self) -> Vec<String> {
        let mut hints = Vec::new();
        for ((producer, is_overwritten), (missing, packet)) in self.worst {
            // LTTng's default is four sub-buffers.
            let bytes = (missing / 4).saturating_add(2 * packet).min(1 << 40);
            let kib = bytes.next_power_of_two().div_ceil(1024);
            let shortage = if is_overwritten {
                Shortage::Overwritten { kib }
            } else {
                Shortage::Discarded { kib }
            };
            hints.push(shortage_hint(producer, shortage));
        }
        hints.extend(self.others);
        hints
    }
}
