//! Builds one stream's packets. A stream serves one thread at a time, and then another.

use ichno_capture::Thread;

use super::schema::{self, Context, HEAD_BYTES, Owner};
use crate::Loss;
use crate::summary::add;

/// A packet that is not yet in a file, which will give it its number and running total.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub owner: Owner,
    pub begin: u64,
    pub end: u64,
    /// Where its events end in [`Stream::events`].
    pub events_end: usize,
    pub events: u64,
    /// What went missing just before it. Chunks that were overwritten show as missing packets.
    pub loss: Loss,
}

#[derive(Default)]
pub(super) struct Stream {
    pub packets: Vec<Packet>,
    /// The events of `packets`, then those of the open packet.
    pub events: Vec<u8>,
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
    pub fn set_owner(&mut self, owner: Thread, contexts: &[Context]) {
        self.close_packet();
        self.owner = Owner::Thread(owner);
        (self.context, self.cpu_at) = schema::context_bytes(contexts, &owner);
    }

    /// Bytes that wait to be written.
    #[inline(always)]
    pub fn pending(&self) -> usize {
        self.events.len() + HEAD_BYTES * self.packets.len()
    }

    #[inline(always)]
    pub fn push(&mut self, id: u16, time: u64, cpu: u32, payload: &[u8]) {
        // The TSCs of two cores may differ by a few cycles.
        let time = time.max(self.time);
        if self.count == 0 {
            self.place_loss(time);
            self.begin = time;
            self.time = time;
        }
        schema::event_header(&mut self.events, id, time, self.time);
        if !self.context.is_empty() {
            if let Some(at) = self.cpu_at {
                self.context[at..at + 4].copy_from_slice(&cpu.to_ne_bytes());
            }
            self.events.extend_from_slice(&self.context);
        }
        append(&mut self.events, payload);
        self.time = time;
        self.count += 1;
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
        self.packets.clear();
        self.events.clear();
    }

    pub fn close_packet(&mut self) {
        if self.count > 0 {
            self.add_packet(self.begin, Loss::default());
        }
    }

    fn add_packet(&mut self, begin: u64, loss: Loss) {
        let events = std::mem::take(&mut self.count);
        self.packets.push(Packet {
            owner: self.owner,
            begin,
            end: self.time,
            events_end: self.events.len(),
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
        let mut class = schema::trace_class(Version::Ctf1, &[]);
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

        let head = Head { begin: stream.packets[0].begin, ..Head::default() };
        let bytes = [&head.to_bytes()[..], &stream.events].concat();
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
