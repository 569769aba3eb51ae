//! One stream, with the part of it that the user selected.

use std::sync::Arc;

use ichno_ctf::decode::Decoder;
use ichno_ctf::model::{ClockScale, Role, Scope};

use crate::chunk::{Chunk, Entry};
use crate::fields::{Decoded, Filter, Place};
use crate::packet::{Counters, Packet};
use crate::stream::Stream;
use crate::trace::{Correction, Trace};
use crate::watch::Watch;
use crate::{cast, time_field};

/// What a reader gives besides losses, damage and warnings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Nothing. Events are not even checked, where packet headers suffice.
    Headers,
    #[default]
    Events,
    /// Events, and the boundaries of packets and streams.
    Boundaries,
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub stream: Arc<Stream>,
    /// Both ends are included.
    pub begin: i64,
    pub end: i64,
    /// Which of all open traces' event classes are wanted.
    pub wanted: Option<Arc<[bool]>>,
    pub filter: Option<Arc<dyn Filter>>,
    pub detail: Detail,
    pub watch: Arc<Watch>,
    /// For each file, an offset before which no packet is wanted; empty where that is not known.
    pub starts: Vec<u64>,
    pub block_bytes: u64,
    /// Each packet gives the clock's full value, so it can be read without the ones before.
    pub is_absolute: bool,
    pub correction: Correction,
    pub resyncs: bool,
    pub special: Arc<SpecialFields>,
}

/// The fields of a trace that the user has given a meaning, by event class. Each list is empty
/// where there are none.
#[derive(Debug, Default)]
pub(crate) struct SpecialFields {
    casts: Vec<Vec<Place>>,
    pub times: Vec<Option<(Scope, usize, u32)>>,
}

impl SpecialFields {
    pub fn new(trace: &Trace) -> Self {
        let times = trace.time_field.as_ref().map(|name| time_field::places(trace.class(), name));
        Self { casts: cast::places(trace), times: times.unwrap_or_default() }
    }
}

impl Source {
    /// All of `stream`, with its times corrected.
    pub fn new(
        stream: Arc<Stream>,
        special: Arc<SpecialFields>,
        correction: Correction,
        block_bytes: u64,
    ) -> Self {
        let context = stream.trace.class().streams[stream.class].packet_context.as_ref();
        let begin = context.and_then(|context| context.find_role(Role::Timestamp)?.bits);
        let is_absolute = begin.is_some_and(|bits| bits.length >= 64);
        Self {
            stream,
            begin: i64::MIN,
            end: i64::MAX,
            wanted: None,
            filter: None,
            detail: Detail::Events,
            watch: Arc::default(),
            starts: Vec::new(),
            block_bytes,
            is_absolute,
            correction,
            resyncs: false,
            special,
        }
    }

    pub fn scale(&self, class: usize) -> Option<ClockScale> {
        self.stream.trace.scale(class, self.correction)
    }

    pub fn time(&self, class: usize, cycles: u64) -> Option<i64> {
        self.scale(class)?.to_ns(cycles)
    }

    pub fn is_before(&self, class: usize, cycles: u64) -> bool {
        self.begin > i64::MIN && self.time(class, cycles).is_some_and(|time| time < self.begin)
    }

    /// Whether nothing after `packet` can be selected.
    pub fn is_past(&self, packet: &Packet, previous: Option<Counters>) -> bool {
        // Two packets must agree, so that one corrupt time does not hide the rest of the stream.
        let begins = [packet.begin, previous.and_then(|previous| previous.begin)];
        self.end < i64::MAX
            && begins.into_iter().all(|begin| {
                begin.and_then(|cycles| self.time(packet.head.stream, cycles)) > Some(self.end)
            })
    }

    pub fn select(&self, chunk: &mut Chunk, field_selection: &mut FieldSelection) {
        if self.detail == Detail::Headers {
            return chunk.entries.clear();
        }
        if let Some(stage) = &self.stream.stage
            && let Some(is_given) = stage.selection(&chunk.packet)
        {
            chunk.entries.retain(|entry| is_given(entry.cycles));
        }
        if (self.begin, self.end) != (i64::MIN, i64::MAX) {
            chunk.entries.retain(|entry| (self.begin..=self.end).contains(&entry.time));
        }
        if let Some(wanted) = &self.wanted {
            let wanted = &wanted[self.stream.trace.first_class..];
            chunk.entries.retain(|entry| wanted[entry.record.class as usize]);
        }
        if self.filter.is_some() || !self.special.casts.is_empty() {
            let mut entries = std::mem::take(&mut chunk.entries);
            self.select_by_fields(chunk, &mut entries, field_selection);
            chunk.entries = entries;
        }
    }

    fn select_by_fields(
        &self,
        chunk: &Chunk,
        entries: &mut Vec<Entry>,
        field_selection: &mut FieldSelection,
    ) {
        let FieldSelection { decoders: [for_packet, for_event], warned, warnings } =
            field_selection;
        let packet = chunk.packet.context(for_packet);
        entries.retain(|entry| {
            let class = entry.record.class;
            let casts = self
                .special
                .casts
                .get(class as usize)
                .filter(|all| !all.is_empty() && !warned.contains(&class));
            match (&self.filter, casts) {
                (Some(filter), _) if !filter.applies(chunk.class_number(entry)) => return false,
                (None, None) => return true,
                _ => {}
            }
            let event = Decoded::new(chunk, entry, packet, for_event, Scope::Payload);
            let is_kept =
                self.filter.as_ref().is_none_or(|filter| filter.test(&event) == Some(true));
            for warning in casts
                .into_iter()
                .flatten()
                .filter(|_| is_kept)
                .filter_map(|&p| cast::left_over(&event, p))
            {
                warned.push(class);
                warnings.push(warning);
            }
            is_kept
        });
    }
}

/// What a cursor keeps for selecting by fields.
#[derive(Debug, Default)]
pub(crate) struct FieldSelection {
    decoders: [Decoder; 2],
    /// The classes whose casts have left bytes over.
    warned: Vec<u32>,
    pub warnings: Vec<String>,
}
