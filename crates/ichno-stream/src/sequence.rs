//! The packets of one stream in order, across its files and without duplicates.

use std::mem;
use std::sync::Arc;

use crate::file::Block;
use crate::note::Damage;
use crate::packet::{Counters, Packet};
use crate::source::Source;
use crate::walk::Walker;

/// A packet, or the stream's end, with what lies just before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    pub damage: Vec<Damage>,
    pub packet: Option<Packet>,
    /// A read that may already hold the packet's events.
    pub block: Option<Arc<Block>>,
    /// The packet that this one continues.
    pub previous: Option<Counters>,
    pub is_first: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    source: Arc<Source>,
    /// Files are opened only when their first packet is due; this many are.
    opened: usize,
    open: Vec<OpenFile>,
    /// The last packet given, if its file has no more.
    finished: Option<Counters>,
    started: bool,
    /// Damage at the end of files.
    trailing: Vec<Damage>,
}

#[derive(Clone, Debug)]
struct OpenFile {
    walker: Walker,
    precedence: usize,
    /// It always holds a packet.
    head: Step,
}

impl OpenFile {
    /// Returns the head. The new head has no packet at the file's end.
    fn advance(&mut self) -> Step {
        let mut damage = Vec::new();
        let packet = self.walker.next(&mut damage);
        let previous = self.head.packet.as_ref().map(Packet::counters);
        let next =
            Step { damage, packet, block: self.walker.block.clone(), previous, is_first: false };
        mem::replace(&mut self.head, next)
    }
}

impl Sequence {
    pub fn new(source: Arc<Source>) -> Self {
        let open = Vec::new();
        let trailing = Vec::new();
        Self { source, opened: 0, open, finished: None, started: false, trailing }
    }

    /// Frees the bytes that were read ahead, before the sequence is stored for later.
    pub fn forget_blocks(&mut self) {
        for file in &mut self.open {
            file.walker.block = None;
            file.head.block = None;
        }
    }

    pub fn next(&mut self) -> Step {
        let mut damage = mem::take(&mut self.trailing);
        let Some(index) = self.earliest() else {
            damage.append(&mut self.trailing);
            return Step { damage, ..Step::default() };
        };
        let mut step = self.open[index].advance();
        step.damage.splice(..0, damage);
        let is_last = self.open[index].head.packet.is_none();
        for (_, other) in self.open.iter_mut().enumerate().filter(|(other, _)| *other != index) {
            if other
                .head
                .packet
                .as_ref()
                .zip(step.packet.as_ref())
                .is_some_and(|(a, b)| a.is_copy_of(b))
            {
                self.trailing.extend(other.advance().damage);
            }
        }
        self.close_finished();

        step.is_first = !mem::replace(&mut self.started, true);
        let is_shared = self.source.stream.shares_file();
        let is_from_start = is_shared && self.source.starts.iter().all(|&start| start == 0);
        step.is_first &= step.packet.as_ref().is_some_and(|p| p.offset == 0 || is_from_start);
        step.previous = step.previous.or(self.finished);
        self.finished = step.packet.as_ref().filter(|_| is_last).map(Packet::counters);
        step
    }

    /// The open file with the next packet.
    fn earliest(&mut self) -> Option<usize> {
        loop {
            let key =
                |file: &OpenFile| (file.head.packet.as_ref().map(Packet::order), file.precedence);
            let earliest = self.open.iter().map(key).zip(0..).min();
            let due =
                self.source.stream.files.get(self.opened).filter(|entry| {
                    earliest.is_none_or(|((order, _), _)| Some(entry.order) <= order)
                });
            let Some(entry) = due else { return earliest.map(|(_, index)| index) };
            self.opened += 1;
            let Source { stream, block_bytes, .. } = &*self.source;
            let mut walker = stream.walker(self.opened - 1, *block_bytes);
            walker.resyncs = self.source.resyncs;
            if let Some(&start) = self.source.starts.get(self.opened - 1) {
                walker.offset = start;
            } else if self.source.begin > i64::MIN && self.source.is_absolute {
                walker.seek(|end| self.source.is_before(stream.class, end));
            }
            let mut file = OpenFile { walker, precedence: entry.precedence, head: Step::default() };
            file.advance();
            self.open.push(file);
            self.close_finished();
        }
    }

    fn close_finished(&mut self) {
        let finished = self.open.extract_if(.., |file| file.head.packet.is_none());
        self.trailing.extend(finished.flat_map(|file| file.head.damage));
    }
}
