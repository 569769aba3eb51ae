//! Finds the sound stretches of a stream without packets, in which bytes were lost or added.
//!
//! Nothing marks where an event begins, so an offset is believed only if a long chain of events
//! follows from it, and no other chain explains the same bytes. The events at both edges of a
//! stretch are the ones that may be made of the wrong bytes, and are left out if in doubt.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Fault, Window};

use crate::file::Block;
use crate::note::Damage;
use crate::packet::Packet;
use crate::short_clock::ShortClock;

/// The longest event that can be found.
const EVENT_BYTES: u64 = 1 << 16;
/// This many events at an edge are judged, by the steps in time between as many further in.
const EDGE: usize = 8;
/// A step this many times as long as those further in is in doubt.
const LEAP: u64 = 16;
/// The events that confirm a chain whose times give no evidence.
const LONG_CHAIN: usize = 64;
/// Two chains that both reach this length cannot be told apart.
const RIVAL_CHAIN: usize = 256;

/// Where an event begins. Fields are aligned from the `origin`, which is a file offset.
#[derive(Clone, Copy, Debug)]
struct Position {
    origin: u64,
    bits: u64,
}

impl Position {
    fn at(origin: u64) -> Self {
        Self { origin, bits: 0 }
    }

    fn offset(self) -> u64 {
        self.origin + self.bits / 8
    }
}

#[derive(Clone, Copy, Debug)]
struct Link {
    start: Position,
    end: Position,
    /// The timestamp as it is stored.
    time: u64,
}

enum Found {
    Event(Link),
    /// The end of the file, or of all but zeros.
    End,
    Nothing,
}

/// Gives each sound stretch as a packet of its own.
#[derive(Clone, Debug)]
pub(crate) struct Resync {
    /// The whole stream.
    packet: Packet,
    decoder: Decoder,
    block: Option<Arc<Block>>,
    has_clock: bool,
    /// Everything before this offset has been given or reported.
    done: u64,
    /// Where the search for the next stretch begins.
    search_from: u64,
    /// Only zeros follow this offset.
    data_end: u64,
}

impl Resync {
    pub fn new(packet: Packet) -> io::Result<Self> {
        let done = packet.offset + packet.first_event / 8;
        Ok(Self {
            data_end: packet.file.end_of_nonzero()?,
            has_clock: packet.trace.class().clock(packet.head.stream).is_some()
                && packet.trace.time_field.is_none(),
            packet,
            decoder: Decoder::default(),
            block: None,
            done,
            search_from: done,
        })
    }

    pub fn next(&mut self, damage: &mut Vec<Damage>) -> io::Result<Option<Packet>> {
        let size = self.packet.file.size;
        let stretch = self.next_stretch()?;
        let resumed = stretch.map_or(size, |(start, _)| start.offset());
        if resumed > self.done && (stretch.is_some() || self.done < self.data_end) {
            let skipped = resumed - self.done;
            let cause = format!("{skipped} bytes hold no event that can be confirmed");
            let outcome = match stretch {
                Some(_) => format!("they were skipped, and reading goes on at offset {resumed}"),
                None => "they were skipped, up to the end of the file".to_owned(),
            };
            let path = &self.packet.file.path;
            damage.push(Damage::at(path, self.done, cause, &outcome).skipping(skipped));
        }
        self.done = stretch.map_or(size, |(_, end)| end.offset());
        Ok(stretch.map(|(start, end)| Packet {
            offset: start.origin,
            size: end.bits.div_ceil(8),
            first_event: start.bits,
            content: end.bits,
            ..self.packet.clone()
        }))
    }

    fn next_stretch(&mut self) -> io::Result<Option<(Position, Position)>> {
        let first = Position { origin: self.packet.offset, bits: self.packet.first_event };
        if self.search_from == first.offset() {
            // A capture that is sound from its first byte to its last needs no other evidence.
            let chain = self.chain(first, 2 * EDGE)?.0;
            let is_sound = !self.has_clock || self.leaps(chain.iter()) == 0;
            if is_sound && let (Some(end), true) = self.follow(first)? {
                return Ok(Some((first, end)));
            }
            self.search_from = first.offset();
        }
        while self.search_from < self.data_end {
            let is_first = self.search_from == first.offset();
            let candidate = if is_first { first } else { Position::at(self.search_from) };
            self.search_from += 1;
            if let Some(start) = self.confirm(candidate)?
                && let (Some(end), _) = self.follow(start)?
            {
                return Ok(Some((start, end)));
            }
        }
        Ok(None)
    }

    /// The first event that can be believed, if a chain begins at `candidate`.
    fn confirm(&mut self, candidate: Position) -> io::Result<Option<Position>> {
        let (chain, reaches_end) = self.chain(candidate, RIVAL_CHAIN)?;
        if !self.is_convincing(&chain, reaches_end) {
            return Ok(None);
        }
        let last = chain[chain.len() - 1];
        let moves = |chain: &[Link]| chain.iter().any(|link| link.time != chain[0].time);
        let meets = |link: &Link| {
            chain.binary_search_by_key(&link.start.offset(), |own| own.start.offset()).is_ok()
        };
        for offset in candidate.offset() + 1..chain[1].end.offset().min(candidate.offset() + 256) {
            let (rival, reaches_end) = self.chain(Position::at(offset), RIVAL_CHAIN)?;
            let is_rival = self.is_convincing(&rival, reaches_end)
                && !rival.iter().any(meets)
                && (moves(&rival) || !moves(&chain));
            if is_rival && rival.len() + 2 >= chain.len() {
                let is_tie = rival.len() <= chain.len() + 2 && moves(&rival) == moves(&chain);
                if is_tie {
                    self.search_from = last.start.offset();
                }
                return Ok(None);
            }
        }
        let leaps = if self.has_clock { self.leaps(chain.iter()) } else { 2 };
        // After other bytes, the first event's lowest bits of time may be some of those.
        let is_first = candidate.offset() == self.packet.offset + self.packet.first_event / 8;
        let doubted = leaps + usize::from(!is_first || leaps > 0);
        Ok(chain.get(doubted).map(|link| link.start))
    }

    fn is_convincing(&self, chain: &[Link], reaches_end: bool) -> bool {
        if chain.len() >= LONG_CHAIN {
            return true;
        }
        if chain.len() < if reaches_end { 3 } else { EDGE } || !self.has_clock {
            return reaches_end && chain.len() >= 2 * EDGE;
        }
        // Bytes that are no timestamps seldom give short steps forward.
        let short = self.clock().map_or(1 << 40, |clock| clock.period() / 256);
        let steps = chain.windows(2).map(|pair| self.forward(pair[0], pair[1]));
        4 * steps.filter(|step| (1..short).contains(step)).count() >= 3 * (chain.len() - 1)
    }

    /// Up to `most` events from `start`, and whether the data ends with them.
    fn chain(&mut self, start: Position, most: usize) -> io::Result<(Vec<Link>, bool)> {
        let mut chain: Vec<Link> = Vec::new();
        while chain.len() < most {
            match self.event_at(chain.last().map_or(start, |link| link.end))? {
                Found::Event(link) if chain.last().is_none_or(|&l| !self.runs_back(l, link)) => {
                    chain.push(link);
                }
                Found::End => return Ok((chain, true)),
                _ => break,
            }
        }
        Ok((chain, false))
    }

    /// The end of the last event from `start` that can be believed, and whether the data ends
    /// there.
    fn follow(&mut self, start: Position) -> io::Result<(Option<Position>, bool)> {
        let mut recent: VecDeque<Link> = VecDeque::new();
        loop {
            let position = recent.back().map_or(start, |link| link.end);
            match self.event_at(position)? {
                Found::Event(link) if !self.breaks(&recent, link) => recent.push_back(link),
                Found::End => {
                    self.search_from = self.packet.file.size;
                    return Ok((recent.back().map(|link| link.end), true));
                }
                _ => break,
            }
            if recent.len() > 2 * EDGE {
                recent.pop_front();
            }
        }
        // The event in which the bytes went missing has a true header, so it shows no leap.
        let doubted = 1 + if self.has_clock { self.leaps(recent.iter().rev()) } else { 2 };
        let kept = recent.len().saturating_sub(doubted);
        let first_doubted = recent.get(kept).map_or(start, |link| link.start);
        self.search_from = self.search_from.max(first_doubted.offset() + 1);
        Ok(((kept > 0).then_some(first_doubted), false))
    }

    /// Whether `next` shows that it, or the events just before it, are false.
    fn breaks(&self, recent: &VecDeque<Link>, next: Link) -> bool {
        let Some(&last) = recent.back().filter(|_| self.has_clock) else { return false };
        let Some(clock) = self.clock() else { return self.runs_back(last, next) };
        // False events have random times. If the chain finds the true events again by itself, the
        // clock has gone round once and is nearly where it was.
        let mut elapsed = i128::from(self.step(last, next));
        for index in (1..recent.len()).rev().take(EDGE) {
            elapsed += i128::from(self.step(recent[index - 1], recent[index]));
            let Ok(beyond) = u64::try_from(elapsed - i128::from(clock.period())) else { continue };
            let steps = (1..index).map(|at| self.step(recent[at - 1], recent[at]).unsigned_abs());
            let usual = steps.max().unwrap_or(0).saturating_mul(4 * LEAP);
            if usual <= clock.period() / LEAP && beyond & clock.mask() <= usual {
                return true;
            }
        }
        false
    }

    /// How many events are cut off from the rest by a leap in time. They come from the edge inward.
    fn leaps<'a>(&self, links: impl Iterator<Item = &'a Link>) -> usize {
        let links: Vec<_> = links.copied().take(2 * EDGE).collect();
        let length = |pair: &[Link]| {
            let is_forward = pair[0].start.bits < pair[1].start.bits;
            let (a, b) = if is_forward { (pair[0], pair[1]) } else { (pair[1], pair[0]) };
            self.step(a, b).unsigned_abs()
        };
        let steps: Vec<_> = links.windows(2).map(length).collect();
        let (outer, inner) = steps.split_at(steps.len() / 2);
        let usual = inner.iter().max().map_or(0, |step| step.max(&1).saturating_mul(LEAP));
        outer.iter().rposition(|&step| step > usual).map_or(0, |index| index + 1)
    }

    fn clock(&self) -> Option<ShortClock> {
        ShortClock::new(self.decoder.clock_length)
    }

    fn forward(&self, from: Link, to: Link) -> u64 {
        to.time.wrapping_sub(from.time) & self.clock().map_or(u64::MAX, ShortClock::mask)
    }

    /// In cycles; negative for a step back.
    fn step(&self, from: Link, to: Link) -> i64 {
        let forward = self.forward(from, to);
        match self.clock().and_then(|clock| clock.step_back(forward)) {
            Some(back) => -(back as i64),
            None => forward as i64,
        }
    }

    fn runs_back(&self, from: Link, to: Link) -> bool {
        self.has_clock && self.clock().is_none() && to.time < from.time
    }

    fn event_at(&mut self, start: Position) -> io::Result<Found> {
        let Packet { trace, head, file, .. } = &self.packet;
        let offset = start.offset();
        if 8 * start.origin + start.bits >= 8 * file.size {
            return Ok(Found::End);
        }
        let block = match &self.block {
            Some(block) if block.holds(offset, file.size.min(offset + EVENT_BYTES)) => block,
            _ => {
                // Chains are tried from many offsets near this one.
                let from = offset.saturating_sub(EVENT_BYTES);
                self.block.insert(file.read(from, 3 * EVENT_BYTES)?)
            }
        };
        let bytes = block.padded_from(offset);
        let window =
            Window::new(bytes, start.bits & !7, 8 * (block.end() - offset).min(EVENT_BYTES));
        trace.plan.enter_packet(&mut self.decoder, head);
        self.decoder.clock = 0;
        let plan = trace.plan.stream(head.stream);
        let found: Result<_, Fault> =
            trace.plan.skip_event(&mut self.decoder, plan, &window, start.bits % 8);
        let is_blank = |end: u64| bytes[..end.div_ceil(8) as usize].iter().all(|&byte| byte == 0);
        Ok(match found {
            Ok((_, end))
                if !(self.has_clock && 8 * start.origin + start.bits > 0 && is_blank(end)) =>
            {
                let end = Position { bits: (start.bits & !7) + end, ..start };
                Found::Event(Link { start, end, time: self.decoder.clock })
            }
            _ if offset >= self.data_end => Found::End,
            _ => Found::Nothing,
        })
    }
}
