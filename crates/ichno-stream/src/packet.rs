//! One packet: where it lies, and what its header says.

use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, PacketHead, Reading, View, Window};
use ichno_ctf::model::Role;

use crate::file::DataFile;
use crate::note::Damage;
use crate::trace::Trace;

pub(crate) type Order = (Option<u64>, Option<u64>);

#[derive(Clone, Debug)]
pub struct Packet {
    pub trace: Arc<Trace>,
    pub head: PacketHead,
    pub(crate) head_bytes: Box<[u8]>,
    pub(crate) file: Arc<DataFile>,
    pub(crate) offset: u64,
    /// The bytes that it takes in the file.
    pub(crate) size: u64,
    /// Where its events begin and end, in bits.
    pub(crate) first_event: u64,
    pub(crate) content: u64,
    /// The content stops short of the length that the header gives.
    pub(crate) is_cut: bool,
    /// In cycles. Short timestamps are extended from the file's previous packet.
    pub(crate) begin: Option<u64>,
    /// In cycles; `None` also where the tracer never closed the packet.
    pub(crate) end: Option<u64>,
    /// Faults that leave its events readable.
    pub(crate) flaws: Vec<Damage>,
}

impl Packet {
    pub fn header<'a>(&'a self, decoder: &'a mut Decoder) -> Option<Field<'a>> {
        let window = Window::new(&self.head_bytes, 0, self.head.length);
        self.trace.plan.packet_header(decoder, &self.head, &window)
    }

    pub fn context<'a>(&'a self, decoder: &'a mut Decoder) -> Option<Field<'a>> {
        let window = Window::new(&self.head_bytes, 0, self.head.length);
        self.trace.plan.packet_context(decoder, &self.head, &window)
    }

    /// An integer in the packet's context.
    pub fn context_number(&self, name: &str) -> Option<u64> {
        let mut decoder = Decoder::default();
        let context = self.context(&mut decoder)?;
        let (_, field) = context.members().find(|(member, _)| *member.name == *name)?;
        let View::Integer(number) = field.view() else { return None };
        Some(number as u64)
    }

    /// A thread's or process's id in the packet's context, where 0 stands for none.
    pub(crate) fn context_id(&self, name: &str) -> Option<u32> {
        self.context_number(name).map(|id| id as u32).filter(|&id| id != 0)
    }

    /// Whether nothing but the file's end tells where it ends, as in a stream without packets.
    pub fn is_endless(&self) -> bool {
        self.head.value(Role::TotalLength).or(self.head.value(Role::ContentLength)).is_none()
    }

    pub(crate) fn owner(&self) -> Owner {
        let (class, id) = self.counters().stream;
        Owner { class, id, cpu: self.context_number("cpu_id") }
    }

    /// Whether its times stand alone, without the clock as earlier packets left it.
    pub(crate) fn is_absolute(&self) -> bool {
        self.head.reading(Role::Timestamp).is_some_and(|begin| begin.length >= 64)
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            stream: (self.head.stream, self.head.value(Role::DataStreamId)),
            begin: self.begin,
            end: self.end,
            sequence: self.head.reading(Role::SequenceNumber),
            discarded: self.head.reading(Role::DiscardedEvents),
        }
    }

    /// Orders the packets of a stream's files. Short times wrap, so numbers go first with those.
    pub(crate) fn order(&self) -> Order {
        let sequence = self.head.value(Role::SequenceNumber);
        if self.is_absolute() { (self.begin, sequence) } else { (sequence, self.begin) }
    }

    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        let roles = [Role::TotalLength, Role::Timestamp, Role::EndTimestamp, Role::SequenceNumber];
        roles.into_iter().all(|role| self.head.value(role) == other.head.value(role))
    }

    /// The latest clock value that one of its events can soundly have, if that is known.
    pub(crate) fn latest(&self, next: Option<&Self>) -> Option<u64> {
        let is_full = |role| self.head.reading(role).is_some_and(|time| time.length >= 64);
        let end = self.end.filter(|_| is_full(Role::Timestamp) && is_full(Role::EndTimestamp))?;
        match next {
            None => self.trace.ends_are_true.then_some(end),
            Some(next) if self.trace.ends_are_true => Some(end.max(next.begin?)),
            // Old LTTng lets events run past the end, though not through the next packet.
            Some(next) => Some(end.max(next.end?)),
        }
    }
}

/// What a packet tells about losses when set beside its neighbour.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counters {
    /// The stream class's index, and the stream's id.
    pub stream: (usize, Option<u64>),
    pub begin: Option<u64>,
    pub end: Option<u64>,
    pub sequence: Option<Reading>,
    pub discarded: Option<Reading>,
}

/// What tells apart the streams whose packets share a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    pub class: usize,
    pub id: Option<u64>,
    pub cpu: Option<u64>,
}
