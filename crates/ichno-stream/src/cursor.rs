//! A cursor reads one stream's packets one after another, and gives its events and losses.
//!
//! Its events are in time order. Where a packet's events overlap the next packet, the cursor keeps
//! that packet alone and forks a new cursor for the rest of the stream.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ichno_ctf::decode::Decoder;
use ichno_ctf::model::{Role, extend_clock};

use crate::chunk::{Chunk, NO_TIME};
use crate::gap::Gap;
use crate::item::{Boundary, Item};
use crate::note::{Damage, DamagePlace};
use crate::packet::Packet;
use crate::scan::{Scan, early_clock, preview};
use crate::sequence::{Sequence, Step};
use crate::source::{Detail, FieldSelection, Source};
use crate::trace::Producer;

/// Each piece has the time before which nothing in it, or after it in its cursor, can lie.
#[derive(Debug)]
pub(crate) enum Piece {
    /// Never empty.
    Events(Arc<Chunk>),
    Note(i64, Item),
    Fork(i64, Box<Cursor>),
}

/// The packets that a cursor has yet to start.
#[derive(Clone, Debug)]
pub(crate) struct Rest {
    source: Arc<Source>,
    sequence: Sequence,
    /// One step is read ahead, since a packet's events are judged against the next packet.
    next: Option<Step>,
    /// The steps that belong to this cursor.
    quota: u64,
}

impl Rest {
    pub fn new(source: Arc<Source>) -> Self {
        Self { sequence: Sequence::new(source.clone()), source, next: None, quota: u64::MAX }
    }

    fn peek(&mut self) -> &Step {
        self.next.get_or_insert_with(|| self.sequence.next())
    }

    fn take(&mut self) -> Option<Step> {
        self.quota = self.quota.checked_sub(1).filter(|_| !self.source.watch.is_cancelled())?;
        let step = self.next.take().unwrap_or_else(|| self.sequence.next());
        if step.packet.as_ref().is_none_or(|packet| self.source.is_past(packet, step.previous)) {
            self.quota = 0;
        }
        Some(step)
    }

    /// Splits off the first packets, about `bytes` of them; all, if each needs the one before.
    pub fn split(&mut self, bytes: u64) -> Option<Self> {
        let mut first = (self.quota > 0).then(|| self.clone())?;
        first.sequence.forget_blocks();
        for step in first.next.iter_mut() {
            step.block = None;
        }
        if !self.source.is_absolute && self.source.scale(self.source.stream.class).is_some() {
            self.quota = 0;
            return Some(first);
        }
        first.quota = 0;
        let mut taken = 0;
        while (taken < bytes.max(1) || self.peek().packet.is_none())
            && let Some(step) = self.take()
        {
            first.quota += 1;
            taken += step.packet.map_or(0, |packet| packet.size);
        }
        Some(first)
    }
}

#[derive(Debug)]
pub(crate) struct Cursor {
    source: Arc<Source>,
    rest: Option<Rest>,
    scan: Option<Scan>,
    decoder: Decoder,
    ready: VecDeque<Piece>,
    /// Events after this clock value overlap the next packet.
    overlap: Option<u64>,
    field_selection: FieldSelection,
    /// The clock at the last event, or at the last packet's beginning if that is later.
    sound_until: Option<u64>,
    next_begin: Option<u64>,
    /// The last packet that was started.
    current: Option<Arc<Packet>>,
    /// The packet that was read last, with its true end and the clock at the last event.
    last: Option<(Arc<Packet>, Option<u64>, u64)>,
    /// The times that the packets and events so far cover, selected or not.
    pub extent: Option<(i64, i64)>,
}

impl Cursor {
    pub fn new(rest: Rest) -> Self {
        Self {
            source: rest.source.clone(),
            rest: Some(rest),
            scan: None,
            decoder: Decoder::default(),
            ready: VecDeque::new(),
            overlap: None,
            field_selection: FieldSelection::default(),
            sound_until: None,
            next_begin: None,
            current: None,
            last: None,
            extent: None,
        }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn next(&mut self) -> Option<Piece> {
        while self.ready.is_empty() {
            match self.scan.take() {
                _ if self.source.watch.is_cancelled() => return None,
                Some(scan) if scan.is_finished() => self.finish_packet(&scan),
                Some(scan) => self.scan_chunk(scan),
                None => self.start_packet()?,
            }
        }
        self.ready.pop_front()
    }

    fn start_packet(&mut self) -> Option<()> {
        let rest = self.rest.as_mut()?;
        let Some(step) = rest.take() else {
            self.rest = None;
            self.boundary(None, true, None);
            return Some(());
        };
        let mut gap = Gap::new(&step);
        let Step { mut damage, packet, block, .. } = step;
        let Some(mut packet) = packet else {
            self.report(damage, None);
            return Some(());
        };
        let stage = self.source.stream.stage;
        if stage.is_some_and(|stage| stage.has_begun(&packet)) {
            gap = None;
            damage.clear();
        }
        self.source.watch.advance(packet.size - packet.content / 8 + packet.head.length / 8);
        let next = rest.peek().packet.as_ref();
        let latest = packet.latest(next);
        // A next packet that begins earlier is a clock that jumped back, which no order repairs.
        self.overlap = next
            .filter(|next| next.is_absolute() || !Arc::ptr_eq(&next.file, &packet.file))
            .and_then(|next| next.begin)
            .filter(|&begin| Some(begin) >= packet.begin);
        self.next_begin = next.and_then(|next| next.begin);
        let next = next.filter(|_| gap.is_some()).cloned();

        let source = self.source.clone();
        let class = packet.head.stream;
        let is_early = |cycles: u64| source.is_before(class, cycles);
        if latest.is_some_and(is_early) || stage.is_some_and(|stage| stage.has_finished(&packet)) {
            self.cover(class, packet.begin.into_iter().chain(packet.end));
            self.sound_until = packet.end;
            self.last = None;
            return Some(());
        }
        let flaws = mem::take(&mut packet.flaws);
        let has_flaws = !flaws.is_empty();
        let until = match packet.begin {
            None if !damage.is_empty() => self.first_event_time(&packet),
            begin => begin,
        };
        self.report(damage, until);

        let previous = self.set_clock(&mut packet, &mut gap);
        self.cover(class, packet.begin);
        self.sound_until = packet.begin;
        if let Some(gap) = gap {
            // A loss takes its place at the previous packet's end, but never holds events back.
            let place =
                gap.previous_end.min(packet.begin).filter(|_| !packet.trace.events_come_early);
            let time = place.and_then(|cycles| source.time(class, cycles)).unwrap_or(NO_TIME);
            let items = gap.items(&source, &packet, next.as_ref(), &self.decoder);
            self.ready.extend(items.into_iter().map(|item| Piece::Note(time, item)));
        }
        // A jump that the packet's header shows is not reported again at its first event.
        let previous = if has_flaws { 0 } else { previous };
        packet.flaws = flaws;
        let skips_events = source.detail == Detail::Headers && packet.is_absolute();
        let mut scan = Scan::new(packet, block, &source, previous, latest);
        self.current = Some(scan.packet.clone());
        self.boundary(Some(&scan.packet), false, scan.packet.begin);
        if skips_events {
            scan.finish();
        }
        self.scan = Some(scan);
        Some(())
    }

    /// In cycles, for a packet that does not tell when it begins.
    fn first_event_time(&self, packet: &Packet) -> Option<u64> {
        let mut decoder = self.decoder.clone();
        packet.trace.plan.enter_packet(&mut decoder, &packet.head);
        preview(packet, decoder, &self.source, false).first
    }

    /// Readies the decoder for `packet`, and returns the clock at the event before its first.
    fn set_clock(&mut self, packet: &mut Packet, gap: &mut Option<Gap>) -> u64 {
        let last = self.last.take().filter(|(last, ..)| {
            Arc::ptr_eq(&last.file, &packet.file)
                && last.counters().stream == packet.counters().stream
        });
        if let (Some((_, end, _)), Some(gap)) = (&last, gap) {
            gap.previous_end = end.or(gap.previous_end);
        }
        // The events of the previous packet know of more wraps than its header does.
        self.decoder.clock = match (packet.head.reading(Role::Timestamp), &last) {
            (Some(begin), Some(_)) => extend_clock(self.decoder.clock, begin.value, begin.length),
            (None, Some(_)) => self.decoder.clock,
            (_, None) => packet.begin.unwrap_or(0),
        };
        packet.begin = packet.begin.map(|_| self.decoder.clock);
        packet.trace.plan.enter_packet(&mut self.decoder, &packet.head);
        if packet.trace.events_come_early {
            self.decoder.clock = early_clock(packet, &self.decoder).unwrap_or(self.decoder.clock);
        }
        last.map_or(0, |(.., cycles)| cycles)
    }

    fn scan_chunk(&mut self, mut scan: Scan) {
        if let Some(mut chunk) = scan.next_chunk(&mut self.decoder, &self.source) {
            let class = scan.packet.head.stream;
            let ends = [chunk.entries.first(), chunk.entries.last()];
            self.cover(class, ends.into_iter().flatten().map(|entry| entry.cycles));
            if let Some(begin) = self.overlap.take_if(|begin| scan.last_cycles() > *begin)
                && let Some(rest) = self.rest.take()
            {
                let time = self.source.time(class, begin).unwrap_or(NO_TIME);
                self.ready.push_back(Piece::Fork(time, Box::new(Self::new(rest))));
            }
            let is_past = chunk.entries.first().is_some_and(|entry| entry.time > self.source.end);
            self.sound_until = chunk.entries.last().map(|entry| entry.cycles).or(self.sound_until);
            self.source.select(&mut chunk, &mut self.field_selection);
            let warnings = self.field_selection.warnings.drain(..).map(Item::warning);
            self.ready.extend(warnings.map(|warning| Piece::Note(NO_TIME, warning)));
            if !chunk.entries.is_empty() {
                self.ready.push_back(Piece::Events(Arc::new(chunk)));
            } else if is_past {
                self.rest
                    .take_if(|rest| rest.peek().packet.as_ref().is_some_and(|p| p.begin.is_none()));
                return self.boundary(Some(&scan.packet), true, Some(scan.last_cycles()));
            }
        }
        self.report(mem::take(&mut scan.damage), self.next_begin);
        self.scan = Some(scan);
    }

    fn finish_packet(&mut self, scan: &Scan) {
        let packet = &scan.packet;
        let reading = packet.head.reading(Role::EndTimestamp).filter(|_| packet.end.is_some());
        let end = reading.map(|end| extend_clock(self.decoder.clock, end.value, end.length));
        self.cover(packet.head.stream, end);
        self.report(packet.flaws.clone(), self.next_begin);
        self.boundary(Some(packet), true, packet.begin.max(end.max(Some(scan.last_cycles()))));
        self.last = Some((packet.clone(), end, scan.last_cycles()));
    }

    /// Events may be missing from the last sound one to `until`.
    fn report(&mut self, damage: Vec<Damage>, until: Option<u64>) {
        let source = &self.source;
        let time = |cycles: Option<u64>| source.time(source.stream.class, cycles?);
        // ichno gives each thread a stream, which passes to another only when that thread ends.
        let current = self.current.as_ref().filter(|_| !damage.is_empty());
        let owner = current.filter(|packet| packet.trace.producer == Producer::Ichno);
        for mut damage in damage {
            let from = time(self.sound_until);
            damage.place = Some(DamagePlace {
                stream: source.stream.rank,
                window: (from, if damage.is_jump { from } else { time(until) }),
                tid: owner.and_then(|packet| packet.context_id("vtid")),
                pid: owner.and_then(|packet| packet.context_id("vpid")),
            });
            self.ready.push_back(Piece::Note(NO_TIME, Item::Damage(damage)));
        }
    }

    fn boundary(&mut self, packet: Option<&Arc<Packet>>, is_end: bool, cycles: Option<u64>) {
        let source = &*self.source;
        if source.detail != Detail::Boundaries {
            return;
        }
        let time = |cycles: Option<u64>| source.time(packet?.head.stream, cycles?);
        let [begin, end] = packet.map_or([None; 2], |packet| [packet.begin, packet.end]).map(time);
        if begin.is_some_and(|begin| begin > source.end)
            || end.is_some_and(|end| end < source.begin)
        {
            return;
        }
        let time = time(cycles).map(|time| time.max(source.begin).min(source.end));
        let stream = source.stream.clone();
        let packet = packet.cloned();
        let boundary = Item::Boundary(Boundary { stream, packet, is_end, cycles, time });
        self.ready.push_back(Piece::Note(time.unwrap_or(NO_TIME), boundary));
    }

    fn cover(&mut self, class: usize, cycles: impl IntoIterator<Item = u64>) {
        for time in cycles.into_iter().filter_map(|cycles| self.source.time(class, cycles)) {
            let (begin, end) = self.extent.unwrap_or((time, time));
            self.extent = Some((begin.min(time), end.max(time)));
        }
    }
}
