//! One thread's buffer: turns its records into checked events and losses.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::patch::HIT_BYTES;
use ichno_capture::{Role, TAIL_CALL, Thread};
use ichno_ring::Control;
use ichno_ring::class::Description;
use ichno_ring::layout::{HIT, KEPT, MAPPINGS, RECORD_HEADER, TOTALS};

use super::account::{Account, Totals};
use super::burst::Burst;
use super::greeting::{MappingsText, Retained};
use super::memory::Memory;
use super::payload::PayloadForm;
use super::reader::SlotReader;
use super::record::Record;
use super::rules::Rules;
use super::state_dump::{self, StateDump};
use super::threads::Watch;
use crate::clock::namespace_offset_ns;
use crate::source::{Delivery, Round};
use crate::{Catalog, Content, Error, Event, Hit, Sink, Track};

/// What all buffers need for reading.
pub(super) struct Shared {
    pub memory: Memory,
    pub rules: Rules,
    pub round: Round,
    retained: Retained,
    state_dump: StateDump,
    /// By the ring's class: not looked at yet, or invalid, or known.
    forms: Vec<Option<Option<PayloadForm>>>,
}

impl Shared {
    pub fn new(memory: Memory, rules: Rules) -> Self {
        Self {
            memory,
            rules,
            retained: Retained::default(),
            state_dump: StateDump::default(),
            round: Round { stamp: 0, time: 0 },
            forms: Vec::new(),
        }
    }

    #[inline(always)]
    fn accepts(&mut self, class: u16, payload: &[u8], catalog: &mut Catalog) -> bool {
        match self.forms.get(usize::from(class)) {
            Some(Some(form)) => form.as_ref().is_some_and(|form| form.accepts(payload)),
            _ => self.learn(class, catalog).is_some_and(|form| form.accepts(payload)),
        }
    }

    #[cold]
    fn learn(&mut self, class: u16, catalog: &mut Catalog) -> Option<&PayloadForm> {
        let description = description(&self.memory.control, class);
        let form = description.as_ref().and_then(PayloadForm::new);
        catalog.tracepoints.extend(description.map(|description| (class, description)));
        self.forms.resize_with(self.forms.len().max(usize::from(class) + 1), || None);
        self.forms[usize::from(class)].insert(form).as_ref()
    }
}

pub(super) fn description(control: &Control, class: u16) -> Option<Description> {
    Description::parse(
        &control.description(class)?.iter().map(|byte| byte.load(Relaxed)).collect::<Vec<_>>(),
    )
}

pub(super) struct ThreadBuffer {
    /// `None` once the slot is freed.
    pub reader: Option<SlotReader>,
    /// The last totals and their stamp, once the slot is freed.
    ending: Option<(Totals, u64)>,
    /// Records come only from `chunks`, and not from the ring.
    is_flight_recorder: bool,
    pub chunks: VecDeque<Vec<u8>>,
    records: Vec<u8>,
    next_record: usize,
    pub account: Account,
    pub thread: Thread,
    /// The stamp at which the thread claimed the slot.
    pub start: u64,
    /// How far its stamps are ahead of the session's, in another time namespace.
    pub shift: u64,
    /// Its id is 0 until the thread has had an event or a loss.
    track: Track,
    pub watch: Watch,
    mappings: MappingsText,
    pub is_finished: bool,
}

impl ThreadBuffer {
    pub fn new(reader: SlotReader, control: &Control) -> Self {
        let slot = reader.slot;
        let mut name = slot.name.each_ref().map(|byte| byte.load(Relaxed));
        name[15] = 0;
        let has_offset = control.settings.uses_counter == 0 && slot.chunk_count.load(Relaxed) != 0;
        let shift = if has_offset {
            slot.clock_offset.load(Relaxed).wrapping_sub(namespace_offset_ns()) as u64
        } else {
            0
        };
        Self {
            reader: Some(reader),
            ending: None,
            is_flight_recorder: control.settings.mode == ichno_ring::layout::OVERWRITE,
            chunks: VecDeque::new(),
            records: Vec::new(),
            next_record: 0,
            account: Account::default(),
            thread: Thread { pid: slot.pid.load(Relaxed), tid: slot.tid.load(Relaxed), name },
            start: slot.start.load(Relaxed).wrapping_sub(shift),
            shift,
            track: Track::default(),
            watch: Watch::new(name),
            mappings: MappingsText::default(),
            is_finished: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(|reader| reader.has_ended)
    }

    /// Copies what a flight recorder's ring holds now.
    pub fn snapshot(&mut self, memory: &mut Memory) -> Result<(), Error> {
        if let Some(reader) = &mut self.reader {
            let (chunks, overwritten) = reader.snapshot(memory)?;
            self.account.overwritten_chunks += u64::from(overwritten);
            self.chunks.extend(chunks);
        }
        Ok(())
    }

    /// Stops reading the slot, at this stamp.
    pub fn detach(&mut self, stamp: u64) {
        if let Some(reader) = self.reader.take() {
            self.ending = Some((reader.leave(), stamp));
        }
    }

    /// Returns whether there are more records.
    fn refill(&mut self, memory: &mut Memory) -> Result<bool, Error> {
        self.records.clear();
        self.next_record = 0;
        if let Some(chunk) = self.chunks.pop_front() {
            self.records = chunk;
            return Ok(true);
        }
        match &mut self.reader {
            Some(reader) if !self.is_flight_recorder => reader.take(memory, &mut self.records),
            _ => Ok(false),
        }
    }

    /// Delivers the events up to the time `until`, and returns the time of its next in this round.
    pub fn deliver<S: Sink>(
        &mut self,
        until: Option<u64>,
        shared: &mut Shared,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Option<u64>, Error> {
        loop {
            let records = std::mem::take(&mut self.records);
            let stop = self.deliver_records(&records, until, shared, delivery);
            self.records = records;
            if let Some(next) = stop {
                return Ok(next);
            } else if !self.refill(&mut shared.memory)? {
                break;
            }
        }
        if self.has_ended() {
            self.finish(shared.round.stamp, delivery);
        }
        Ok(None)
    }

    /// `None` if it has used up the records. Otherwise it has stopped before one, whose time it gives
    /// if that is in this round.
    #[inline(always)]
    fn deliver_records<S: Sink>(
        &mut self,
        records: &[u8],
        until: Option<u64>,
        shared: &mut Shared,
        delivery: &mut Delivery<'_, S>,
    ) -> Option<Option<u64>> {
        let mut rest = &records[self.next_record..];
        let shift = self.shift;
        let last_stamp = shared.round.stamp;
        let too_late = until.map_or(0, |until| until.saturating_add(1));
        let mut next_news = self.next_news();
        while let Some(Record { class, cpu, stamp, payload }) = Record::first(rest) {
            let stamp = stamp.wrapping_sub(shift);
            if matches!(class, TOTALS | KEPT | MAPPINGS) {
                self.take_other(&Record { class, cpu, stamp, payload }, shared, delivery);
                next_news = self.next_news();
            } else if stamp > last_stamp {
                if !delivery.clock.is_absurd(stamp) {
                    self.next_record = records.len() - rest.len();
                    return Some(None);
                }
                self.account.count();
                self.account.count_malformed(&mut delivery.lost);
                next_news = 0;
            } else {
                let time = delivery.clock.ns(stamp);
                if time >= too_late {
                    self.next_record = records.len() - rest.len();
                    return Some(Some(time));
                }
                self.account.count();
                if stamp >= next_news {
                    self.catch_up(stamp, time, delivery);
                    next_news = self.next_news();
                }
                let cpu = cpu.into();
                if class != HIT && shared.accepts(class, payload, &mut delivery.catalog) {
                    let event =
                        Event { time, cpu, content: Content::Tracepoint { class, payload } };
                    delivery.class_counts[usize::from(class)] += 1;
                    delivery.sink.event(&delivery.catalog, &self.track, &event);
                    if until == Some(u64::MAX) && delivery.sink.takes_bursts() {
                        let end = next_news.min(last_stamp);
                        let records = &rest[RECORD_HEADER + payload.len()..];
                        rest = self.deliver_burst(records, end, shared, delivery);
                        continue;
                    }
                } else if class == HIT
                    && let Some(hit) = parse_hit(payload, &mut delivery.catalog)
                {
                    delivery.hit(&self.track, time, cpu, hit);
                } else {
                    self.account.count_malformed(&mut delivery.lost);
                    next_news = 0;
                }
            }
            rest = &rest[RECORD_HEADER + payload.len()..];
        }
        None
    }

    /// Lets the sink take plain events with stamps before `end`, and returns the records that are left.
    #[inline(never)]
    fn deliver_burst<'a, S: Sink>(
        &mut self,
        records: &'a [u8],
        end: u64,
        shared: &Shared,
        delivery: &mut Delivery<'_, S>,
    ) -> &'a [u8] {
        let mut burst = Burst {
            records,
            forms: &shared.forms,
            class_counts: &mut delivery.class_counts[..],
            line: delivery.clock.line_before(end).shifted(self.shift),
            taken: 0,
        };
        delivery.sink.burst(&self.track, &mut burst);
        self.account.count_many(burst.taken);
        &records[records.len() - burst.records.len()..]
    }

    /// For a record that is no event of this thread's.
    #[cold]
    #[inline(never)]
    fn take_other<S: Sink>(
        &mut self,
        record: &Record<'_>,
        shared: &mut Shared,
        delivery: &mut Delivery<'_, S>,
    ) {
        if record.class == TOTALS {
            self.account.read_totals(record.payload, &mut delivery.lost);
        } else if record.class == KEPT {
            if let Some((thread, event)) = shared.retained.take(record.payload)
                && let Content::Tracepoint { class, payload } = event.content
                && shared.accepts(class, payload, &mut delivery.catalog)
            {
                delivery.count_thread(thread.pid, thread.tid);
                delivery.sink.retained(&delivery.catalog, thread, &event);
            }
        } else if let Some(text) = self.mappings.add(record.payload) {
            let stamp = record.stamp.min(shared.round.stamp);
            let time = delivery.clock.ns(stamp);
            for event in shared.state_dump.events(&self.thread, &text) {
                if shared.rules.selects(&event.description.name, state_dump::LEVEL) {
                    self.catch_up(stamp, time, delivery);
                    delivery.own_event(&self.track, time, record.cpu.into(), &event);
                }
            }
        }
    }

    /// From this stamp on, the sink must hear of a new track, a loss or a rename before the next event.
    fn next_news(&self) -> u64 {
        if self.track.id == 0 || self.account.missing.events > 0 {
            0
        } else {
            self.watch.next_rename()
        }
    }

    #[cold]
    fn catch_up<S: Sink>(&mut self, stamp: u64, time: u64, delivery: &mut Delivery<'_, S>) {
        if let Some(name) = self.watch.take_name(stamp) {
            self.thread.name = name;
        }
        if self.track.id == 0 {
            let start = delivery.clock.ns(self.start).min(time);
            self.track = delivery.open(self.thread, start);
        } else if self.track.thread != self.thread {
            self.track.thread = self.thread;
            delivery.sink.rename(&self.track);
        }
        if self.account.missing.events > 0 {
            delivery.sink.loss(&self.track, std::mem::take(&mut self.account.missing), time);
        }
    }

    /// Accounts for whatever the thread attempted after its last record.
    pub fn finish<S: Sink>(&mut self, now: u64, delivery: &mut Delivery<'_, S>) {
        self.detach(now);
        let (totals, end) = self.ending.take().unwrap_or_default();
        self.account.settle(totals, &mut delivery.lost);
        let time = delivery.clock.ns(end);
        if self.account.missing.events > 0 {
            self.catch_up(end, time, delivery);
        }
        if self.track.id != 0 {
            delivery.sink.close(&std::mem::take(&mut self.track), time);
        }
        self.is_finished = true;
    }
}

/// `None` unless the payload is one that a patch of the catalog's writes.
#[inline(always)]
fn parse_hit<'a>(payload: &'a [u8], catalog: &mut Catalog) -> Option<Hit<'a>> {
    let (head, mut values) = payload.split_first_chunk::<HIT_BYTES>()?;
    let (number, frame) = head.split_first_chunk::<4>()?;
    let number = u32::from_ne_bytes(*number);
    let site = Some(number & !TAIL_CALL).filter(|&site| (site as usize) < catalog.site_count())?;
    let is_tail_call = number & TAIL_CALL != 0;
    if is_tail_call && catalog.site(site).role != Role::Entry {
        return None;
    }
    if let Some((captured, stamps)) = values.split_last_chunk() {
        values = captured;
        if let stamps @ 1.. = u32::from_ne_bytes(*stamps) {
            catalog.note_capture(site, stamps);
        }
    }
    Some(Hit {
        site,
        is_tail_call,
        frame: u64::from_ne_bytes(frame.try_into().ok()?),
        goroutine: 0,
        values,
    })
}
