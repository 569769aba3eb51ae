//! Events as they lie in a file: found, but not decoded.

use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, Record, Window};
use ichno_ctf::model::EventRecordClass;

use crate::file::Block;
use crate::packet::Packet;
use crate::pool::{self, Pool};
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
    pub(crate) block: Arc<Block>,
    /// The window's start in the packet, in bytes, and its length in bits.
    pub(crate) start: u64,
    pub(crate) limit: u64,
}

thread_local!(pub(crate) static ENTRIES: Pool<Entry> = Pool::default());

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
