//! Losses, from the running totals of neighbouring packets.

use ichno_ctf::decode::Reading;

use crate::packet::Counters;
use crate::sequence::Step;
use crate::source::Source;
use crate::{Item, Loss, LossKind, Warning};

/// What went missing on the way to a packet.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    /// In cycles.
    pub previous_end: Option<u64>,
    counts: [(LossKind, u64); 2],
    is_first: bool,
    /// A total that fell, where a wrap is not the only explanation.
    doubt: Option<String>,
}

impl Gap {
    pub fn new(step: &Step) -> Option<Self> {
        let now = step.packet.as_ref()?.counters();
        let gap = match step.previous {
            Some(before) if before.stream == now.stream => {
                // Packets that damage hides were not lost by the tracer.
                Self::between(&before, &now, step.damage.is_empty())
            }
            None if step.is_first => Self::at_start(&now),
            _ => return None,
        };
        (gap.doubt.is_some() || gap.counts.iter().any(|(_, count)| *count > 0)).then_some(gap)
    }

    fn at_start(first: &Counters) -> Self {
        let value = |reading: Option<Reading>| reading.map(|reading| reading.value);
        // Only in packet 0 is the total certain to be this packet's own.
        let kind = match value(first.sequence) {
            Some(0) => LossKind::DiscardedEvents,
            _ => LossKind::EarlierEvents,
        };
        let counts = [
            (kind, value(first.discarded).unwrap_or(0)),
            (LossKind::EarlierPackets, value(first.sequence).unwrap_or(0)),
        ];
        Self { previous_end: None, counts, is_first: true, doubt: None }
    }

    fn between(before: &Counters, now: &Counters, is_adjacent: bool) -> Self {
        let (mut events, mut packets, mut doubt) = (0, 0, None);
        if let Some((old, new)) = before.discarded.zip(now.discarded) {
            if new.value >= old.value || new.length < 64 {
                events = rise(old, new);
            } else {
                doubt = Some(format!(
                    "the total of discarded events falls from {} to {}",
                    old.value, new.value
                ));
            }
        }
        if let Some((old, new)) = before.sequence.zip(now.sequence).filter(|_| is_adjacent) {
            let missing = rise(old, new).saturating_sub(1);
            if new.value >= old.value {
                packets = missing;
            } else if missing > 0 {
                doubt = Some(format!("packet {} follows packet {}", new.value, old.value));
            }
        }
        let counts = [(LossKind::DiscardedEvents, events), (LossKind::LostPackets, packets)];
        Self { previous_end: before.end, counts, is_first: false, doubt }
    }

    /// The items for the selected time range, given the clock at the packet's `begin` and `end`.
    pub fn items(
        self,
        source: &Source,
        class: usize,
        begin: Option<u64>,
        end: Option<u64>,
    ) -> Vec<Item> {
        let time = |cycles: Option<u64>| source.time(class, cycles?);
        let mut items = Vec::new();
        for (kind, count) in self.counts.into_iter().filter(|(_, count)| *count > 0) {
            let cycles = match kind {
                LossKind::DiscardedEvents if self.is_first => (begin, end),
                LossKind::DiscardedEvents | LossKind::EarlierEvents => (self.previous_end, end),
                LossKind::LostPackets | LossKind::EarlierPackets => (self.previous_end, begin),
            };
            let (from, to) = (time(cycles.0), time(cycles.1));
            if from.is_some_and(|from| from > source.end) || to.is_some_and(|to| to < source.begin)
            {
                continue;
            }
            let window = (from.map(|t| t.max(source.begin)), to.map(|t| t.min(source.end)));
            let (clipped, stream) = (window != (from, to), source.stream.clone());
            items.push(Item::Loss(Loss { kind, count, window, cycles, clipped, stream }));
        }
        items.extend(self.doubt.map(|doubt| {
            let path = source.stream.path().display();
            let outcome = "the counter wrapped or started again, so what was lost there is unknown";
            Item::Warning(Warning(format!("{path}: {doubt}\n  {outcome}")))
        }));
        items
    }
}

/// How far a counter went, if it wrapped at most once.
fn rise(old: Reading, new: Reading) -> u64 {
    new.value.wrapping_sub(old.value) & (u64::MAX >> (64 - new.length.min(64)))
}
