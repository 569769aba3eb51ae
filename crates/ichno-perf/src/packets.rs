//! Puts events in time order, and gathers them into packets.

use std::collections::BTreeMap;
use std::io;

use ichno_ctf::PACKET_MAGIC;

const PACKET_BYTES: usize = 1 << 20;
/// With more events than this unsorted, the earlier half is written without waiting for the round.
const PENDING: usize = 1 << 21;
/// The stream of the losses that are of no known CPU.
pub(crate) const NO_CPU: u32 = u32::MAX;

pub(crate) enum Content {
    /// Its class and its payload.
    Event(u32, Vec<u8>),
    Lost(u64),
}

pub(crate) struct Entry {
    pub time: u64,
    pub stream: u32,
    pub content: Content,
}

#[derive(Default)]
struct Stream {
    events: Vec<u8>,
    begin: u64,
    end: u64,
    packets: u64,
    lost: u64,
}

/// Takes a stream's number and its next packet.
pub(crate) type Output<'a> = &'a mut dyn FnMut(u32, &[u8]) -> io::Result<()>;

pub(crate) struct Packets<'a> {
    output: Output<'a>,
    pub has_cpus: bool,
    pending: Vec<Entry>,
    /// What perf wrote of the threads that existed when it began, which has no time.
    timeless: Vec<Content>,
    /// The latest time at the end of the last round. No later round has an earlier event.
    settled: u64,
    first_time: Option<u64>,
    streams: BTreeMap<u32, Stream>,
}

impl<'a> Packets<'a> {
    pub fn new(output: Output<'a>) -> Self {
        Self {
            output,
            has_cpus: false,
            pending: Vec::new(),
            timeless: Vec::new(),
            settled: 0,
            first_time: None,
            streams: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        if entry.time == 0 && self.first_time.is_none() {
            self.timeless.push(entry.content);
            return Ok(());
        }
        self.pending.push(entry);
        if self.pending.len() > PENDING {
            self.pending.sort_by_key(|entry| entry.time);
            self.write_first(PENDING / 2)?;
        }
        Ok(())
    }

    /// perf has emptied every CPU's buffer once more.
    pub fn finish_round(&mut self) -> io::Result<()> {
        self.pending.sort_by_key(|entry| entry.time);
        let latest = self.pending.last().map_or(self.settled, |entry| entry.time);
        let settled = std::mem::replace(&mut self.settled, latest);
        self.write_first(self.pending.partition_point(|entry| entry.time <= settled))
    }

    /// `lost` is perf's own total. Beyond the losses that the kernel reported, they came so late
    /// that no event followed them on their CPU.
    pub fn finish(mut self, lost: u64) -> io::Result<()> {
        self.pending.sort_by_key(|entry| entry.time);
        self.write_first(self.pending.len())?;
        let reported =
            self.streams.values().fold(0, |sum: u64, stream| sum.saturating_add(stream.lost));
        let ends = || self.streams.values().map(|stream| stream.end);
        if lost > reported
            && let Some((begin, time)) = ends().min().zip(ends().max())
        {
            self.streams.entry(NO_CPU).or_insert(Stream { begin, end: begin, ..Stream::default() });
            self.write(Entry { time, stream: NO_CPU, content: Content::Lost(lost - reported) })?;
        }
        for number in Vec::from_iter(self.streams.keys().copied()) {
            self.close(number)?;
        }
        Ok(())
    }

    fn write_first(&mut self, count: usize) -> io::Result<()> {
        let later = self.pending.split_off(count);
        for entry in std::mem::replace(&mut self.pending, later) {
            self.first_time.get_or_insert(entry.time);
            for content in std::mem::take(&mut self.timeless) {
                self.write(Entry { content, ..entry })?;
            }
            self.write(entry)?;
        }
        Ok(())
    }

    fn write(&mut self, Entry { mut time, stream: number, content }: Entry) -> io::Result<()> {
        // A stream that begins with a loss has lost events since the trace began.
        let is_loss = matches!(content, Content::Lost(_));
        let begin = if is_loss { self.first_time.unwrap_or(time) } else { time };
        let stream =
            self.streams.entry(number).or_insert(Stream { begin, end: begin, ..Stream::default() });
        if time == 0 {
            time = stream.end;
        }
        // A loss lies between two packets.
        if is_loss || stream.events.len() >= PACKET_BYTES {
            self.close(number)?;
        }
        let stream = self.streams.entry(number).or_default();
        if stream.events.is_empty() {
            stream.begin = time.max(stream.end);
        }
        stream.end = stream.end.max(time);
        match content {
            Content::Lost(count) => stream.lost = stream.lost.saturating_add(count),
            Content::Event(class, payload) => {
                stream.events.extend(class.to_le_bytes());
                stream.events.extend(time.to_le_bytes());
                stream.events.extend(payload);
            }
        }
        Ok(())
    }

    fn close(&mut self, number: u32) -> io::Result<()> {
        let stream = self.streams.entry(number).or_default();
        let cpu = &number.to_le_bytes()[..if self.has_cpus { 4 } else { 0 }];
        let bits = 8 * (48 + cpu.len() + stream.events.len()) as u64;
        let header = [PACKET_MAGIC, number].map(u32::to_le_bytes);
        let context =
            [stream.begin, stream.end, bits, stream.packets, stream.lost].map(u64::to_le_bytes);
        let events = std::mem::take(&mut stream.events);
        stream.packets += 1;
        (self.output)(
            number,
            &[header.as_flattened(), context.as_flattened(), cpu, &events].concat(),
        )
    }
}
