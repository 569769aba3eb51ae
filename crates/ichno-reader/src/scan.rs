//! Finds the events of a packet, a block at a time, without decoding their values.

use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Fault, Field, Record, StreamPlan, Window};
use ichno_ctf::limits::RECORD_BYTES;
use ichno_ctf::model::{ClockScale, EventRecordClass};

use crate::Damage;
use crate::file::Block;
use crate::packet::Packet;
use crate::pool::{self, Pool};
use crate::source::Source;
use crate::stream::Stream;

/// The time of events whose stream has no clock. They come first, stream by stream.
pub const NO_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub time: i64,
    pub cycles: u64,
    pub record: Record,
}

/// Consecutive events of one packet, with the bytes that hold them.
#[derive(Debug)]
pub struct Chunk {
    pub stream: Arc<Stream>,
    pub packet: Arc<Packet>,
    pub entries: Vec<Entry>,
    block: Arc<Block>,
    /// The window's start in the packet, in bytes, and its length in bits.
    start: u64,
    limit: u64,
}

thread_local!(static ENTRIES: Pool<Entry> = Pool::default());

impl Drop for Chunk {
    fn drop(&mut self) {
        pool::give(&ENTRIES, &mut self.entries);
    }
}

impl Chunk {
    #[inline]
    pub fn window(&self) -> Window<'_> {
        let bytes = self.block.padded_from(self.packet.offset + self.start);
        Window::new(bytes, 8 * self.start, self.limit)
    }

    /// The position in the packet of the byte that `record` begins in, and its bytes from there,
    /// with a word to spare.
    pub(crate) fn record_bytes(&self, record: Record) -> (u64, &[u8]) {
        let start = self.start + u64::from(record.start / 8);
        let length = record.end.div_ceil(8) - record.start / 8;
        (8 * start, &self.block.padded_from(self.packet.offset + start)[..length as usize + 8])
    }

    /// Its class's number among those of all open traces.
    #[inline]
    pub fn class_number(&self, entry: &Entry) -> usize {
        self.packet.trace.first_class + entry.record.class as usize
    }

    pub fn class(&self, entry: &Entry) -> &EventRecordClass {
        &self.packet.trace.class().events[entry.record.class as usize]
    }

    /// The common context, specific context and payload.
    pub fn fields<'a>(&'a self, decoder: &'a mut Decoder, entry: &Entry) -> [Option<Field<'a>>; 3] {
        let Packet { trace, head, .. } = &*self.packet;
        trace.plan.event_fields(decoder, head, &self.window(), entry.record)
    }
}

#[derive(Debug)]
pub(crate) struct Scan {
    pub packet: Arc<Packet>,
    block: Option<Arc<Block>>,
    scale: Option<ClockScale>,
    /// The next event's offset in the packet, in bits.
    position: u64,
    /// The bytes that the next event is known to need.
    needed: u64,
    /// The clock at the previous event, and the latest that a sound event can have.
    previous: u64,
    latest: u64,
    has_jumped: bool,
    pub damage: Vec<Damage>,
}

/// Why a packet is given up.
enum Stop {
    Fault(Fault),
    Other(String),
}

impl Scan {
    /// `previous` is the clock at the event before this packet's first, or 0.
    pub fn new(
        packet: Packet,
        block: Option<Arc<Block>>,
        source: &Source,
        previous: u64,
        latest: Option<u64>,
    ) -> Self {
        Self {
            scale: source.scale(packet.head.stream),
            position: packet.head.length,
            packet: Arc::new(packet),
            block,
            needed: 0,
            previous,
            latest: latest.unwrap_or(u64::MAX),
            has_jumped: false,
            damage: Vec::new(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.position >= self.packet.content
    }

    /// Leaves the rest of the packet unread.
    pub fn finish(&mut self) {
        self.position = self.packet.content;
    }

    /// The clock at the last event found.
    pub fn last_cycles(&self) -> u64 {
        self.previous
    }

    /// The next events, selected or not; there may be none yet.
    pub fn next_chunk(&mut self, decoder: &mut Decoder, source: &Source) -> Option<Chunk> {
        let packet = self.packet.clone();
        let start = self.position / 8;
        let (from, content_end) =
            (packet.offset + start, packet.offset + packet.content.div_ceil(8));
        let wanted = (from + self.needed.max(1)).min(content_end);
        let block = match self.block.take().filter(|block| block.holds(from, wanted)) {
            Some(block) => block,
            // Doubling keeps the search for the end of a long string linear.
            None => {
                let length = source.block_bytes.max(2 * self.needed).min(RECORD_BYTES);
                (packet.file.read(from, length.min(content_end - from)))
                    .map_err(|error| self.give_up(Stop::Other(error.to_string())))
                    .ok()?
            }
        };
        let limit = (8 * (block.end() - from)).min(packet.content - 8 * start);
        let (stream, entries) = (source.stream.clone(), Vec::new());
        let mut chunk = Chunk { stream, packet, entries, block: block.clone(), start, limit };
        // Tiny events must not make the list much larger than the bytes.
        let mut entries = pool::take(
            &ENTRIES,
            ((limit / 8).next_power_of_two().min(source.block_bytes) / 24 + 8) as usize,
        );

        self.needed = 0;
        match self.find_events(decoder, &chunk.window(), 8 * start, &mut entries) {
            Ok(()) => self.block = Some(block),
            Err(Stop::Fault(Fault::Short { needed }))
                if needed <= self.packet.content - 8 * start =>
            {
                self.needed = needed.div_ceil(8) - (self.position / 8 - start);
                if self.needed > RECORD_BYTES {
                    let limit = RECORD_BYTES >> 20;
                    self.give_up(Stop::Other(format!("an event is past the limit of {limit} MiB")));
                }
            }
            Err(stop) => self.give_up(stop),
        }
        source.watch.advance(self.position / 8 - start);
        chunk.entries = entries;
        Some(chunk)
    }

    fn find_events(
        &mut self,
        decoder: &mut Decoder,
        window: &Window<'_>,
        origin: u64,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Stop> {
        let packet = self.packet.clone();
        let (plan, scale) = (&packet.trace.plan, self.scale);
        let stream = plan.stream(packet.head.stream);
        let mut position = self.position - origin;
        while position < window.limit() && entries.len() < entries.capacity() {
            let before = decoder.clock;
            let (record, end) =
                plan.skip_event(decoder, stream, window, position).map_err(|fault| {
                    decoder.clock = before;
                    Stop::Fault(fault)
                })?;
            if decoder.clock < self.previous || decoder.clock > self.latest {
                self.judge_time(decoder)?;
            }
            let cycles = decoder.clock;
            let time = match scale.map(|scale| scale.to_ns(cycles)) {
                None => NO_TIME,
                Some(Some(time)) if time != NO_TIME => time,
                _ => {
                    return Err(Stop::Other(
                        "an event's time does not fit 64-bit nanoseconds".into(),
                    ));
                }
            };
            entries.push(Entry { time, cycles, record });
            position = self.skip_usual(decoder, stream, window, end, entries);
            (self.position, self.previous) = (origin + position, decoder.clock);
        }
        Ok(())
    }

    #[inline(never)]
    fn skip_usual(
        &self,
        decoder: &mut Decoder,
        stream: &StreamPlan,
        window: &Window<'_>,
        position: u64,
        entries: &mut Vec<Entry>,
    ) -> u64 {
        let mut push = |time, cycles, record| {
            let has_room = entries.len() < entries.capacity();
            has_room.then(|| entries.push(Entry { time, cycles, record })).is_some()
        };
        let Some(scale) = self.scale else { return position };
        // The event before had a time that fits, so later ones can only be too large.
        match scale.plain_offset() {
            Some(offset) => {
                let latest = self.latest.min(i64::MAX.abs_diff(offset));
                stream.skip_usual(decoder, window, position, latest, |record, cycles| {
                    push(offset.wrapping_add_unsigned(cycles), cycles, record)
                })
            }
            None => stream.skip_usual(decoder, window, position, self.latest, |record, cycles| {
                scale.to_ns(cycles).is_some_and(|time| push(time, cycles, record))
            }),
        }
    }

    /// Deals with an event whose time is before the previous event's, or after its packet's end.
    #[cold]
    fn judge_time(&mut self, decoder: &mut Decoder) -> Result<(), Stop> {
        if decoder.clock < self.previous {
            if !std::mem::replace(&mut self.has_jumped, true) {
                let cause = format!(" {} cycles", self.previous - decoder.clock);
                let (path, outcome) =
                    (&self.packet.file.path, "the events were read in the order of the file");
                self.damage.push(Damage::jump(
                    path,
                    self.packet.offset + self.position / 8,
                    cause,
                    outcome,
                ));
            }
            return Ok(());
        }
        let late = decoder.clock - self.latest;
        // A full timestamp stands by itself, unless it is so far out that it must be garbage.
        let to_ns = |cycles| self.scale.and_then(|scale| scale.to_ns(cycles));
        let late_ns = to_ns(decoder.clock).zip(to_ns(self.latest)).map(|(a, b)| a.abs_diff(b));
        if decoder.clock_length >= 64 && late_ns.is_some_and(|ns| ns < 86_400 * 1_000_000_000) {
            return Ok(());
        }
        Err(Stop::Other(format!("an event is stamped {late} cycles after its packet's end")))
    }

    fn give_up(&mut self, stop: Stop) {
        let skipped = (self.packet.content - self.position).div_ceil(8);
        let outcome = format!(
            "the last {skipped} bytes of the packet at offset {} were skipped",
            self.packet.offset
        );
        match stop {
            // The walker has reported the cut.
            Stop::Fault(Fault::Short { .. }) if self.packet.is_cut => {}
            Stop::Fault(Fault::Short { .. }) => {
                self.report("the data ends inside an event", &outcome)
            }
            Stop::Fault(fault) => self.report(fault, &outcome),
            Stop::Other(cause) => self.report(cause, &outcome),
        }
        self.finish();
    }

    fn report(&mut self, cause: impl std::fmt::Display, outcome: &str) {
        let offset = self.packet.offset + self.position / 8;
        self.damage.push(Damage::at(&self.packet.file.path, offset, cause, outcome));
    }
}

/// The clock to start `packet` with, where its producer may have read the first event's time
/// before the packet's. A short timestamp would then be taken for one that had wrapped.
pub(crate) fn early_clock(packet: &Packet, decoder: &Decoder) -> Option<u64> {
    let (begin, end) = (packet.begin?, packet.end?);
    let block = packet.file.read(packet.offset, packet.content.div_ceil(8).min(4096)).ok()?;
    let mut trial = decoder.clone();
    let (plan, window) = (&packet.trace.plan, Window::new(block.data(), 0, packet.content));
    // Only the header matters, which sets the clock whatever becomes of the rest.
    let _ =
        plan.skip_event(&mut trial, plan.stream(packet.head.stream), &window, packet.head.length);
    let unwrapped = trial.clock.checked_sub(1_u64.checked_shl(trial.clock_length)?)?;
    (trial.clock > end && unwrapped < begin).then_some(unwrapped)
}

/// What a packet's events tell, before its lane gives them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Preview {
    pub first: Option<u64>,
    pub last: Option<u64>,
    pub count: u64,
}

/// `decoder` is ready for `packet`. Unless it is `whole`, only the first events are looked at.
pub(crate) fn preview(
    packet: &Packet,
    mut decoder: Decoder,
    source: &Source,
    whole: bool,
) -> Preview {
    // It is no progress.
    let source = Source { watch: Arc::default(), ..source.clone() };
    let (mut scan, mut preview) =
        (Scan::new(packet.clone(), None, &source, 0, None), Preview::default());
    while !scan.is_finished() && (whole || preview.first.is_none()) {
        let Some(chunk) = scan.next_chunk(&mut decoder, &source) else { break };
        preview.first = preview.first.or(chunk.entries.first().map(|entry| entry.cycles));
        preview.last = chunk.entries.last().map(|entry| entry.cycles).or(preview.last);
        preview.count += chunk.entries.len() as u64;
    }
    preview
}
