//! Builds one stream's packets. A stream serves one thread at a time, and then another.

use crate::Context;
use crate::schema::{self, HEAD_BYTES, Owner};
use crate::summary::add;

/// A packet that is not yet in a file, which will give it its number and running total.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub owner: Owner,
    pub begin: u64,
    pub end: u64,
    /// Where its events end in [`Stream::events`].
    pub events_end: usize,
    pub events: u64,
    /// What went missing just before it.
    pub gap: Gap,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gap {
    pub events: u64,
    /// Chunks that were overwritten, which show as missing packets.
    pub packets: u64,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub packets: Vec<Packet>,
    /// The events of `packets`, then those of the open packet.
    pub events: Vec<u8>,
    /// The open packet's first time, and its count of events.
    begin: u64,
    count: u64,
    /// Of the last event, or of the thread's start.
    pub time: u64,
    owner: Owner,
    context: Vec<u8>,
    cpu_at: Option<usize>,
    gap: Gap,
}

impl Stream {
    pub fn enter(&mut self, owner: Owner, start: u64, contexts: &[Context]) {
        self.speak_for(&owner, contexts);
        (self.owner, self.time) = (owner, start);
    }

    /// Sets the context of the next events.
    pub fn speak_for(&mut self, owner: &Owner, contexts: &[Context]) {
        (self.context, self.cpu_at) = schema::context_bytes(contexts, owner);
    }

    /// Bytes that wait to be written.
    #[inline(always)]
    pub fn pending(&self) -> usize {
        self.events.len() + HEAD_BYTES * self.packets.len()
    }

    /// The payload is the first `length` of `bytes`.
    #[inline(always)]
    pub fn push(&mut self, id: u16, time: u64, cpu: u16, bytes: &[u8], length: usize) {
        // The TSCs of two cores may differ by a few cycles.
        let time = time.max(self.time);
        if self.count == 0 {
            self.place_gap(time);
            (self.begin, self.time) = (time, time);
        }
        schema::event_header(&mut self.events, id, time, self.time);
        if !self.context.is_empty() {
            if let Some(at) = self.cpu_at {
                self.context[at..at + 4].copy_from_slice(&u32::from(cpu).to_ne_bytes());
            }
            self.events.extend_from_slice(&self.context);
        }
        // A copy of constant size is two instructions, where one of variable size is a call.
        let end = self.events.len() + length;
        match bytes.first_chunk::<32>() {
            Some(chunk) if length <= chunk.len() => self.events.extend_from_slice(chunk),
            _ => self.events.extend_from_slice(&bytes[..length]),
        }
        self.events.truncate(end);
        (self.time, self.count) = (time, self.count + 1);
    }

    /// Notes a loss after the last event.
    pub fn lose(&mut self, gap: Gap) {
        if gap.events > 0 {
            self.close_packet();
            add(&mut self.gap.events, gap.events);
            add(&mut self.gap.packets, gap.packets);
        }
    }

    /// Ends the thread's tenure. `end` bounds a loss that no event follows.
    pub fn leave(&mut self, end: u64) {
        self.close_packet();
        self.place_gap(end.max(self.time));
    }

    /// A loss is two empty packets, at the times around it. Readers then give it exactly that window.
    #[cold]
    fn place_gap(&mut self, next: u64) {
        if self.gap.events > 0 {
            self.add_packet(self.time, Gap::default());
            let gap = std::mem::take(&mut self.gap);
            self.time = next;
            self.add_packet(next, gap);
        }
    }

    pub fn close_packet(&mut self) {
        if self.count > 0 {
            self.add_packet(self.begin, Gap::default());
        }
    }

    fn add_packet(&mut self, begin: u64, gap: Gap) {
        let (events_end, events) = (self.events.len(), std::mem::take(&mut self.count));
        self.packets.push(Packet {
            owner: self.owner,
            begin,
            end: self.time,
            events_end,
            events,
            gap,
        });
    }
}

#[cfg(test)]
mod tests {
    use ichno_ctf::decode::{Decoder, Plan, Window};
    use ichno_ctf::model::{EventRecordClass, Role, Version};

    use super::*;
    use crate::schema::Head;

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
        let (mut stream, mut time, mut written) = (Stream::default(), (3 << 32) - 5, Vec::new());
        for (pause, id) in pauses.flat_map(|pause| [0, 253, 254, 299].map(|id| (pause, id))) {
            for pause in [10_000_000, pause] {
                time += pause;
                stream.push(id, time, 0, &[], 0);
                written.push((u32::from(id), time));
            }
        }
        stream.close_packet();

        let head = Head { begin: stream.packets[0].begin, ..Head::default() };
        let bytes = [&head.to_bytes()[..], &stream.events].concat();
        let (window, mut decoder) = (Window::new(&bytes, 0, u64::MAX), Decoder::default());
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
