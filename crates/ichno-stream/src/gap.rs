//! Losses, from the running totals of neighbouring packets.

use ichno_ctf::decode::{Decoder, Reading};
use ichno_ctf::model::{Role, extend_clock};

use crate::item::Item;
use crate::loss::{Circumstances, Loss, LossKind};
use crate::note::Warning;
use crate::packet::{Counters, Packet};
use crate::scan::{Preview, preview};
use crate::sequence::Step;
use crate::source::Source;
use crate::trace::Producer;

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
        let mut events = 0;
        let mut packets = 0;
        let mut doubt = None;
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

    /// The items for the selected time range. `decoder` is ready for `packet`, which follows the
    /// gap. `docs/analysis.md` gives the reasons for the windows.
    pub fn items(
        self,
        source: &Source,
        packet: &Packet,
        next: Option<&Packet>,
        decoder: &Decoder,
    ) -> Vec<Item> {
        let [(_, events), (_, packets)] = self.counts;
        let seen = if events > 0 {
            preview(packet, decoder.clone(), source, true)
        } else {
            Preview::default()
        };
        let begin = packet.begin;
        let last = seen.last.or(packet.begin);
        // A short timestamp gives the end only after the events.
        let end = packet.head.reading(Role::EndTimestamp).filter(|_| packet.end.is_some());
        let end = end.map(|end| extend_clock(last.unwrap_or(0), end.value, end.length));
        let end = end.or(next.filter(|next| next.is_absolute()).and_then(|next| next.begin));
        let after_last = || {
            let overlapping = next.filter(|next| next.is_absolute() && next.begin < end);
            let next_event = overlapping.and_then(|next| {
                let mut decoder = Decoder::default();
                next.trace.plan.enter_packet(&mut decoder, &next.head);
                decoder.clock = next.begin?;
                preview(next, decoder, source, false).first
            });
            (last, next_event.min(end).or(end).map(|until| until.max(last.unwrap_or(0))))
        };
        let is_own = packet.trace.producer == Producer::Ichno;
        let is_unprobed = source.stream.holds_unprobed_windows();
        let tid = packet.context_id("vtid").filter(|_| is_own && !self.is_first);
        let circumstances = Circumstances {
            tid,
            pid: packet.context_id("vpid").filter(|_| tid.is_some() || is_unprobed),
            is_overwritten: is_own && packets > 0 && !is_unprobed,
            packet_bytes: packet.size,
            event_bytes: (packet.content / 8).checked_div(seen.count).unwrap_or(0),
        };

        let time = |cycles: Option<u64>| source.time(packet.head.stream, cycles?);
        let clip = |cycles| time(cycles).map(|time| time.max(source.begin).min(source.end));
        let mut items = Vec::new();
        for (kind, count) in self.counts.into_iter().filter(|(_, count)| *count > 0) {
            let is_window = is_unprobed && kind == LossKind::LostPackets;
            let kind = if is_window { LossKind::Unprobed } else { kind };
            let before = (self.previous_end, begin);
            let through = (self.previous_end, end);
            let (cycles, likely) = match kind {
                LossKind::DiscardedEvents if self.is_first => ((begin, end), after_last()),
                LossKind::DiscardedEvents if self.previous_end.is_none() => (through, through),
                LossKind::DiscardedEvents if begin <= self.previous_end => (through, after_last()),
                LossKind::DiscardedEvents if packets > 0 => (through, through),
                LossKind::DiscardedEvents | LossKind::EarlierEvents => (through, before),
                LossKind::LostPackets | LossKind::EarlierPackets | LossKind::Unprobed => {
                    (before, before)
                }
            };
            let from = time(cycles.0);
            let to = time(cycles.1);
            if from.is_some_and(|from| from > source.end) || to.is_some_and(|to| to < source.begin)
            {
                continue;
            }
            let window = (clip(cycles.0), clip(cycles.1));
            let likely = (time(likely.0), time(likely.1));
            let clipped = window != (from, to);
            let stream = source.stream.clone();
            items.push(Item::Loss(Loss {
                kind,
                count,
                window,
                likely,
                circumstances,
                cycles,
                clipped,
                stream,
            }));
        }
        items.extend(self.doubt.map(|doubt| {
            let path = source.stream.path().display();
            let outcome = "the counter wrapped or started again, so what was lost there is unknown";
            let mut warning = Warning::new(format!("{path}: {doubt}\n  {outcome}"));
            warning.reset_stream = Some(source.stream.path().to_owned());
            Item::Warning(warning)
        }));
        items
    }
}

/// How far a counter went, if it wrapped at most once.
fn rise(old: Reading, new: Reading) -> u64 {
    new.value.wrapping_sub(old.value) & (u64::MAX >> (64 - new.length.min(64)))
}
