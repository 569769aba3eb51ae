//! Builds one stream's packets. A stream serves one thread at a time, and then another.

use ichno_capture::Thread;

use super::schema::{self, HEAD_BYTES, Head, Layout, Owner};
use crate::Loss;
use crate::rings::Burst;
use crate::summary::add;

/// A packet that is not yet in a file, which will give it its number and running total.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub owner: Owner,
    pub begin: u64,
    pub end: u64,
    /// Where its events end in [`Batch::events`].
    pub events_end: usize,
    pub events: u64,
    /// What went missing just before it. Chunks that were overwritten show as missing packets.
    pub loss: Loss,
}

impl Packet {
    /// Its header, if `next` is that of a packet which follows the one before it without loss.
    pub fn head(&self, next: Head, event_bytes: usize) -> Head {
        let content_bytes = (self.owner.head_bytes() + event_bytes) as u64;
        Head {
            begin: self.begin,
            end: self.end,
            content_bytes,
            bytes: content_bytes,
            // Whatever a program claims, the numbers keep rising.
            sequence: next.sequence + self.loss.chunks.min(u32::MAX.into()),
            discarded: next.discarded.saturating_add(self.loss.events),
            owner: self.owner,
            ..next
        }
    }
}

/// Some consecutive packets of one stream.
#[derive(Clone, Default)]
pub(super) struct Batch {
    pub packets: Vec<Packet>,
    pub events: Vec<u8>,
}

impl Batch {
    /// Appends the packets to `bytes`, each with the size that `padded` gives it at its place there.
    /// Returns their headers, and moves `next` past them.
    pub fn encode(
        &self,
        next: &mut Head,
        bytes: &mut Vec<u8>,
        padded: impl Fn(u64, u64) -> u64,
    ) -> Vec<Head> {
        let mut heads = Vec::new();
        let mut start = 0;
        for packet in &self.packets {
            let events =
                &self.events[std::mem::replace(&mut start, packet.events_end)..packet.events_end];
            let offset = bytes.len();
            let mut head = packet.head(*next, events.len());
            head.bytes = padded(offset as u64, head.content_bytes);
            bytes.extend(head.to_bytes());
            bytes.extend(events);
            bytes.resize(offset + head.bytes as usize, 0);
            heads.push(head);
            *next = Head { sequence: head.sequence + 1, ..head };
        }
        heads
    }

    pub fn event_count(&self) -> u64 {
        self.packets.iter().map(|packet| packet.events).sum()
    }

    pub fn clear(&mut self) {
        self.packets.clear();
        self.events.clear();
    }
}

#[derive(Default)]
pub(super) struct Stream {
    /// The open packet's events follow those of its packets.
    pub batch: Batch,
    /// It holds no events, but the windows in which processes had no probes, or programs did not run.
    pub is_for_windows: bool,
    /// The open packet's first time, and its count of events.
    begin: u64,
    count: u64,
    /// Of the last event, or of the thread's start.
    pub time: u64,
    owner: Owner,
    context: Vec<u8>,
    cpu_at: Option<usize>,
    loss: Loss,
}

impl Stream {
    /// No event or loss of it is earlier than `start`.
    pub fn of_cpu(cpu: u32, class: u32, start: u64) -> Self {
        Self { owner: Owner::Cpu { cpu, class }, time: start, ..Self::default() }
    }

    /// The next events are this thread's, under this name.
    pub fn set_owner(&mut self, owner: Thread, layout: &Layout) {
        self.close_packet();
        self.owner = if layout.has_cpu_in_packets {
            Owner::ThreadOnCpu(owner, 0)
        } else {
            Owner::Thread(owner)
        };
        (self.context, self.cpu_at) = schema::context_bytes(&layout.contexts, &owner);
    }

    /// Bytes that wait to be written.
    #[inline(always)]
    pub fn pending(&self) -> usize {
        self.batch.events.len() + HEAD_BYTES * self.batch.packets.len()
    }

    #[inline(always)]
    pub fn push(&mut self, id: u16, time: u64, cpu: u32, payload: &[u8]) {
        // The TSCs of two cores may differ by a few cycles.
        let time = time.max(self.time);
        if let Owner::ThreadOnCpu(thread, last) = self.owner
            && last != cpu
        {
            self.close_packet();
            self.owner = Owner::ThreadOnCpu(thread, cpu);
        }
        if self.count == 0 {
            self.place_loss(time);
            self.begin = time;
            self.time = time;
        }
        schema::event_header(&mut self.batch.events, id, time, self.time);
        if !self.context.is_empty() {
            if let Some(at) = self.cpu_at {
                self.context[at..at + 4].copy_from_slice(&cpu.to_ne_bytes());
            }
            self.batch.events.extend_from_slice(&self.context);
        }
        append(&mut self.batch.events, payload);
        self.time = time;
        self.count += 1;
    }

    /// Does what [`push`](Self::push) does for the events with a short header that fit into `scratch`.
    #[inline(always)]
    pub fn push_burst(
        &mut self,
        burst: &mut Burst<'_>,
        id_of: impl Fn(u16) -> Option<u16>,
        scratch: &mut [u8],
    ) {
        /// A payload of up to this size is copied with the bytes after it, which needs no call.
        const USUAL: usize = 32;
        let context = &self.context[..];
        if self.count == 0 || self.cpu_at.is_some() || !matches!(self.owner, Owner::Thread(_)) {
            return;
        }
        let mut previous = self.time;
        let mut length = 0;
        let mut count = 0;
        burst.offer(
            #[inline(always)]
            |class, time, payload, ahead| {
                let time = time.max(previous);
                let Some(header) =
                    id_of(class).and_then(|id| schema::short_header(id, time, previous))
                else {
                    return false;
                };
                let start = length + header.len() + context.len();
                let Some(room) = scratch.get_mut(..start + payload.len().max(USUAL)) else {
                    return false;
                };
                room[length..length + header.len()].copy_from_slice(&header);
                if !context.is_empty() {
                    room[length + header.len()..start].copy_from_slice(context);
                }
                match ahead.first_chunk::<USUAL>().filter(|_| payload.len() <= USUAL) {
                    Some(words) => room[start..start + USUAL].copy_from_slice(words),
                    None => room[start..start + payload.len()].copy_from_slice(payload),
                }
                length = start + payload.len();
                previous = time;
                count += 1;
                true
            },
        );
        self.batch.events.extend_from_slice(&scratch[..length]);
        self.time = previous;
        self.count += count;
    }

    /// Notes a loss after the last event.
    pub fn lose(&mut self, loss: Loss) {
        if loss.events > 0 {
            self.close_packet();
            add(&mut self.loss.events, loss.events);
            add(&mut self.loss.chunks, loss.chunks);
        }
    }

    /// The thread has no more events here. `end` bounds a loss that no event follows.
    pub fn leave(&mut self, end: u64) {
        self.close_packet();
        self.place_loss(end.max(self.time));
    }

    /// From the stream's time to `end`. Nobody knows how many events are missing, so a packet is.
    pub fn add_window(&mut self, end: u64) {
        self.add_loss_packets(Loss { events: 0, chunks: 1 }, end);
    }

    #[cold]
    fn place_loss(&mut self, next: u64) {
        if self.loss.events > 0 {
            let loss = std::mem::take(&mut self.loss);
            self.add_loss_packets(loss, next);
        }
    }

    /// A loss is two empty packets, at the times around it. Readers then give it exactly that window.
    fn add_loss_packets(&mut self, loss: Loss, end: u64) {
        self.add_packet(self.time, Loss::default());
        self.time = end;
        self.add_packet(end, loss);
    }

    /// Forgets what can no longer be written.
    pub fn discard(&mut self) {
        self.close_packet();
        self.batch.clear();
    }

    pub fn close_packet(&mut self) {
        if self.count > 0 {
            self.add_packet(self.begin, Loss::default());
        }
    }

    fn add_packet(&mut self, begin: u64, loss: Loss) {
        let events = std::mem::take(&mut self.count);
        self.batch.packets.push(Packet {
            owner: self.owner,
            begin,
            end: self.time,
            events_end: self.batch.events.len(),
            events,
            loss,
        });
    }
}

/// A copy of constant size is two instructions, where one of variable size is a call.
#[inline(always)]
fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    match bytes.len() {
        0 => {}
        // A hit that captures nothing has this size.
        12 => out.extend_from_slice(bytes),
        4..=8 => append_ends::<4>(out, bytes),
        9..=16 => append_ends::<8>(out, bytes),
        17..=32 => append_ends::<16>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

/// The first and the last `N` of the bytes are all of them.
#[inline(always)]
fn append_ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
    let last = out.len() + bytes.len() - N;
    out.extend_from_slice(&bytes[..N]);
    out.truncate(last);
    out.extend_from_slice(&bytes[bytes.len() - N..]);
}

#[cfg(test)]
mod tests {
    use ichno_ctf::decode::{Decoder, Plan, Window};
    use ichno_ctf::model::{EventRecordClass, Role, Version};

    use super::*;
    use crate::trace::schema::Head;

    #[test]
    fn a_payload_of_any_length_is_appended_whole() {
        let bytes = Vec::from_iter(1..=40);
        for length in 0..bytes.len() {
            let mut out = vec![1];
            append(&mut out, &bytes[1..=length]);
            assert_eq!(out, bytes[..=length]);
        }
    }

    #[test]
    fn pauses_around_every_wrap_decode_exactly() {
        let mut class = schema::trace_class(Version::Ctf1, &Layout::default());
        class.events.extend((0..300).map(|id| EventRecordClass { id, ..Default::default() }));
        let text = ichno_ctf::write::to_tsdl(&class).unwrap();
        let plan = Plan::new(ichno_ctf::read::parse(text.as_bytes()).unwrap().class);

        let wraps = [1 << 27, 1 << 32, 2 << 32, 7 << 32]
            .into_iter()
            .flat_map(|wrap| [wrap - 1, wrap, wrap + 1]);
        let pauses = wraps.chain([0, 135_000_000, 200_000_000, 5_000_000_000]);
        let mut stream = Stream::default();
        let mut time = (3 << 32) - 5;
        let mut written = Vec::new();
        for (pause, id) in pauses.flat_map(|pause| [0, 253, 254, 299].map(|id| (pause, id))) {
            for pause in [10_000_000, pause] {
                time += pause;
                stream.push(id, time, 0, &[]);
                written.push((u32::from(id), time));
            }
        }
        stream.close_packet();

        let head = Head { begin: stream.batch.packets[0].begin, ..Head::default() };
        let bytes = [&head.to_bytes()[..], &stream.batch.events].concat();
        let window = Window::new(&bytes, 0, u64::MAX);
        let mut decoder = Decoder::default();
        let head = plan.packet_head(&mut decoder, &window).unwrap();
        let mut position = head.length;
        decoder.clock = head.value(Role::Timestamp).unwrap();
        for expected in written {
            let record;
            (record, position) =
                plan.skip_event(&mut decoder, plan.stream(0), &window, position).unwrap();
            assert_eq!((record.class, decoder.clock), expected);
        }
    }
}
