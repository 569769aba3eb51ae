//! Finds the events of a packet, a block at a time, without decoding their values.

use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Fault, Record, StreamPlan, View, Window};
use ichno_ctf::limits::RECORD_BYTES;
use ichno_ctf::model::{ClockScale, Scope, extend_clock};

use crate::chunk::{Chunk, ENTRIES, Entry, NO_TIME};
use crate::file::Block;
use crate::note::Damage;
use crate::packet::Packet;
use crate::pool;
use crate::short_clock::ShortClock;
use crate::source::{Source, SpecialFields};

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
    special: Arc<SpecialFields>,
    /// Decodes the field that gives the time, where the user has named one.
    time_decoder: Decoder,
    /// The file is known to hold something other than zeros at this offset.
    nonzero_at: u64,
    suggests_resync: bool,
    pub damage: Vec<Damage>,
}

/// Why a packet is given up.
enum Stop {
    Fault(Fault),
    Other(String),
    /// The rest of the file was never written.
    Zeros,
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
            position: packet.first_event,
            suggests_resync: packet.is_endless() && !source.resyncs,
            packet: Arc::new(packet),
            block,
            needed: 0,
            previous,
            latest: latest.unwrap_or(u64::MAX),
            has_jumped: false,
            special: source.special.clone(),
            time_decoder: Decoder::default(),
            nonzero_at: 0,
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
        let from = packet.offset + start;
        let content_end = packet.offset + packet.content.div_ceil(8);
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
        let stream = source.stream.clone();
        let entries = Vec::new();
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
        let plan = &packet.trace.plan;
        let scale = self.scale;
        let stream = plan.stream(packet.head.stream);
        let mut position = self.position - origin;
        while position < window.limit() && entries.len() < entries.capacity() {
            let before = decoder.clock;
            let (record, end) =
                plan.skip_event(decoder, stream, window, position).map_err(|fault| {
                    decoder.clock = before;
                    Stop::Fault(fault)
                })?;
            if !self.special.times.is_empty() {
                self.take_time_from_field(decoder, window, record);
            }
            if packet.begin.is_none() {
                self.judge_unconfirmed_time(decoder)?;
            }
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
            self.position = origin + position;
            self.previous = decoder.clock;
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
        let Some(scale) = self.scale.filter(|_| self.special.times.is_empty()) else {
            return position;
        };
        let latest = match ShortClock::new(decoder.clock_length) {
            Some(clock) if self.packet.begin.is_none() => clock.undoubted_until(decoder.clock),
            _ => self.latest,
        };
        // The event before had a time that fits, so later ones can only be too large.
        match scale.plain_offset() {
            Some(offset) => {
                let latest = latest.min(i64::MAX.abs_diff(offset));
                stream.skip_usual(decoder, window, position, latest, |record, cycles| {
                    push(offset.wrapping_add_unsigned(cycles), cycles, record)
                })
            }
            None => stream.skip_usual(decoder, window, position, latest, |record, cycles| {
                scale.to_ns(cycles).is_some_and(|time| push(time, cycles, record))
            }),
        }
    }

    fn take_time_from_field(&mut self, decoder: &mut Decoder, window: &Window<'_>, record: Record) {
        let Some((scope, index, length)) = self.special.times[record.class as usize] else {
            return;
        };
        let Packet { trace, head, .. } = &*self.packet;
        let fields = &mut self.time_decoder;
        let root = match scope {
            Scope::PacketContext => self.packet.context(fields),
            Scope::EventHeader => trace.plan.event_header(fields, head, window, record),
            _ => trace.plan.event_fields(fields, head, window, record)
                [scope as usize - Scope::CommonContext as usize],
        };
        if let Some(root) = root
            && let View::Integer(value) = root.member(index).view()
        {
            let low = value as u64 & (u64::MAX >> (64 - length));
            decoder.clock = extend_clock(decoder.clock, low, length);
            decoder.clock_length = length;
        }
    }

    /// Without packet times, nothing confirms that a short timestamp has wrapped. It may also have
    /// been read just before an interrupt's, or be the first of the zeros in an unused buffer.
    fn judge_unconfirmed_time(&mut self, decoder: &mut Decoder) -> Result<(), Stop> {
        let clock = ShortClock::new(decoder.clock_length);
        let is_zero = decoder.clock & clock.map_or(u64::MAX, ShortClock::mask) == 0;
        if is_zero && decoder.clock != self.previous && self.is_at_zeros() {
            decoder.clock = self.previous;
            return Err(Stop::Zeros);
        }
        let step = clock.and_then(|c| c.step_back(decoder.clock.wrapping_sub(self.previous)));
        if let Some(step) = step.filter(|&step| step <= self.previous) {
            decoder.clock = self.previous - step;
            self.previous = decoder.clock;
            self.damage.push(Damage::jump(
                &self.packet.file.path,
                self.packet.offset + self.position / 8,
                format_args!(" {step} cycles"),
                "the stream has no packet times, so this was taken for a step back and not for a \
                 wrap",
            ));
        }
        Ok(())
    }

    /// Whether the stream has no packet sizes, and only zeros are left of it.
    fn is_at_zeros(&mut self) -> bool {
        let offset = self.packet.offset + self.position.div_ceil(8);
        if !self.packet.is_endless() || offset < self.nonzero_at {
            return false;
        }
        let found = self.packet.file.next_nonzero(offset).unwrap_or(Some(offset));
        self.nonzero_at = found.unwrap_or(0);
        found.is_none()
    }

    /// Deals with an event whose time is before the previous event's, or after its packet's end.
    #[cold]
    fn judge_time(&mut self, decoder: &mut Decoder) -> Result<(), Stop> {
        if decoder.clock < self.previous {
            if !std::mem::replace(&mut self.has_jumped, true) {
                let cause = format!(" {} cycles", self.previous - decoder.clock);
                let path = &self.packet.file.path;
                let outcome = "the events were read in the order of the file";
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
        let mut outcome = format!(
            "the last {skipped} bytes of the packet at offset {} were skipped",
            self.packet.offset
        );
        if self.suggests_resync {
            outcome += "; if bytes were lost or added, --resync finds the events after them";
        }
        let cause = match stop {
            Stop::Zeros => None,
            Stop::Fault(Fault::UnknownEvent(_) | Fault::NoOption(_) | Fault::Short { .. })
                if self.is_at_zeros() =>
            {
                None
            }
            // The walker has reported the cut.
            Stop::Fault(Fault::Short { .. }) if self.packet.is_cut => None,
            Stop::Fault(Fault::Short { .. }) => Some("the data ends inside an event".to_owned()),
            Stop::Fault(fault) => Some(fault.to_string()),
            Stop::Other(cause) => Some(cause),
        };
        if let Some(cause) = cause {
            let offset = self.packet.offset + self.position / 8;
            let damage = Damage::at(&self.packet.file.path, offset, cause, &outcome);
            self.damage.push(damage.skipping(skipped));
        }
        self.finish();
    }
}

/// The clock to start `packet` with, where its producer may have read the first event's time
/// before the packet's. A short timestamp would then be taken for one that had wrapped.
pub(crate) fn early_clock(packet: &Packet, decoder: &Decoder) -> Option<u64> {
    let begin = packet.begin?;
    let end = packet.end?;
    let block = packet.file.read(packet.offset, packet.content.div_ceil(8).min(4096)).ok()?;
    let mut trial = decoder.clone();
    let plan = &packet.trace.plan;
    let window = Window::new(block.data(), 0, packet.content);
    // Only the header matters, which sets the clock whatever becomes of the rest.
    let _ =
        plan.skip_event(&mut trial, plan.stream(packet.head.stream), &window, packet.head.length);
    let unwrapped = trial.clock.checked_sub(1_u64.checked_shl(trial.clock_length)?)?;
    (trial.clock > end && unwrapped < begin).then_some(unwrapped)
}

/// What a packet's events tell, before its cursor gives them.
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
    // A preview must not count towards the reading's progress.
    let source = Source { watch: Arc::default(), ..source.clone() };
    let mut scan = Scan::new(packet.clone(), None, &source, 0, None);
    let mut preview = Preview::default();
    while !scan.is_finished() && (whole || preview.first.is_none()) {
        let Some(chunk) = scan.next_chunk(&mut decoder, &source) else { break };
        preview.first = preview.first.or(chunk.entries.first().map(|entry| entry.cycles));
        preview.last = chunk.entries.last().map(|entry| entry.cycles).or(preview.last);
        preview.count += chunk.entries.len() as u64;
    }
    preview
}
