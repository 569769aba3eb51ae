//! Takes the whole packets that have been added to one file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ichno_ctf::decode::{Decoder, Fault, Window};

use super::rounds::Rounds;
use crate::chunks::class_count;
use crate::error::Error;
use crate::file::DataFile;
use crate::growth::ABANDONED;
use crate::packet::{Counters, Order, Packet};
use crate::recording::ichno_format;
use crate::walk::{NoPacket, Walker};

/// A header that is still no header after this long is damage, and not a write that is under way.
const SETTLING: Duration = Duration::from_secs(1);
/// LTTng and ichno move only finished chunks there.
const ARCHIVES: &str = "archives";

pub(super) struct Tail {
    file: Arc<File>,
    pub path: PathBuf,
    /// All before this has been taken.
    offset: u64,
    last: Option<Counters>,
    /// Since when there has been no packet at `offset`, though the file goes on.
    stuck_since: Option<Instant>,
    /// Since when the packet at `offset` has had an event that the metadata lacks, and the classes in that.
    undescribed: Option<(Instant, usize)>,
    /// The rank of its stream, once that is known.
    pub stream: Option<usize>,
    /// Its stream had no room for more.
    pub is_behind: bool,
}

/// ichno keeps an empty packet at a file's end, and later writes others over it.
fn is_placeholder(packet: &Packet, last: Option<Counters>) -> bool {
    let value =
        |reading: Option<ichno_ctf::decode::Reading>| reading.map_or(0, |reading| reading.value);
    let now = packet.counters();
    let tells_loss = last.is_some_and(|last| {
        value(now.discarded) != value(last.discarded)
            || value(now.sequence) != value(last.sequence).wrapping_add(1)
    });
    ichno_format(packet.trace.class()) > 0 && packet.content == packet.head.length && !tells_loss
}

/// LTTng writes its metadata at other times than its events.
fn is_described(packet: &Packet) -> bool {
    const LARGEST_BYTES: u64 = 64 << 20;
    let bytes = packet.content.div_ceil(8).min(LARGEST_BYTES);
    let Ok(block) = packet.file.read(packet.offset, bytes) else { return true };
    let window = Window::new(block.data(), 0, packet.content.min(8 * block.data().len() as u64));
    let plan = &packet.trace.plan;
    let mut decoder = Decoder::default();
    plan.enter_packet(&mut decoder, &packet.head);
    let mut position = packet.first_event;
    while position < window.limit() {
        match plan.skip_event(&mut decoder, plan.stream(packet.head.stream), &window, position) {
            Ok((_, end)) => position = end,
            Err(fault) => return !matches!(fault, Fault::UnknownEvent(_)),
        }
    }
    true
}

impl Tail {
    pub fn new(file: Arc<File>, path: PathBuf) -> Self {
        Self {
            file,
            path,
            offset: 0,
            last: None,
            stuck_since: None,
            undescribed: None,
            stream: None,
            is_behind: false,
        }
    }

    /// `None` if the file has nothing more.
    fn walker(&mut self, trace: usize, rounds: &Rounds) -> Option<Walker> {
        let size = self.file.metadata().ok()?.len();
        if size < self.offset {
            // The tracer has begun the file again.
            *self = Self::new(self.file.clone(), self.path.clone());
        }
        let file = || Arc::new(DataFile::unpacked(self.path.clone(), self.file.clone(), 0, size));
        (size > self.offset).then(|| Walker::new(rounds.traces[trace].clone(), file(), 0))
    }

    /// The files of one stream must be read in the order of this. `None` if it has nothing more.
    pub fn next_order(&mut self, trace: usize, rounds: &Rounds) -> Option<Order> {
        match self.walker(trace, rounds)?.whole_packet_at(self.offset) {
            Ok(packet) => packet.map(|packet| packet.order()),
            Err(NoPacket) => Some((None, None)),
        }
    }

    /// Returns whether any packet was new.
    pub fn read(&mut self, trace: usize, rounds: &mut Rounds) -> Result<bool, Error> {
        self.is_behind = false;
        let Some(mut walker) = self.walker(trace, rounds) else { return Ok(false) };
        let mut is_new = false;
        let mut offset = self.offset;
        let mut last = self.last;
        // They are taken only once a packet after them shows that they stay.
        let mut undecided = Vec::new();
        loop {
            let packet = match walker.whole_packet_at(offset) {
                Ok(Some(packet)) => packet,
                Ok(None) => return Ok(is_new),
                Err(NoPacket) => {
                    let is_settled =
                        self.stuck_since.get_or_insert_with(Instant::now).elapsed() > SETTLING;
                    let Some(next) = is_settled.then(|| walker.find_after(offset)).flatten() else {
                        return Ok(is_new);
                    };
                    offset = next;
                    continue;
                }
            };
            offset += packet.size;
            let is_doubtful = is_placeholder(&packet, last.replace(packet.counters()));
            undecided.push(packet);
            if is_doubtful {
                continue;
            }
            // A header that was being overwritten while it was read is different now.
            let mut stays = |packet: &Packet| {
                walker.whole_packet_at(packet.offset).is_ok_and(|again| {
                    again.is_some_and(|again| again.head_bytes == packet.head_bytes)
                })
            };
            if ichno_format(rounds.traces[trace].class()) > 0 && !undecided.iter().all(&mut stays) {
                return Ok(is_new);
            }
            for packet in undecided.drain(..) {
                let rank = *self.stream.insert(rounds.stream_of(&packet)?);
                if !rounds.has_room(rank) {
                    self.is_behind = true;
                    return Ok(is_new);
                }
                if self.awaits_metadata(&packet) {
                    return Ok(is_new);
                }
                is_new |= rounds.hold(rank, self.offset, &packet);
                self.offset = packet.offset + packet.size;
                self.last = Some(packet.counters());
                self.stuck_since = None;
            }
        }
    }

    fn awaits_metadata(&mut self, packet: &Packet) -> bool {
        let class = packet.trace.class();
        let classes = class_count(class);
        if ichno_format(class) > 0 || is_archived(&self.path) || self.age() > ABANDONED {
            self.undescribed = None;
        } else if self.undescribed.is_none_or(|(_, known)| known != classes) {
            self.undescribed = (!is_described(packet)).then(|| (Instant::now(), classes));
        }
        self.undescribed.is_some()
    }

    pub fn has_long_awaited_metadata(&self) -> bool {
        self.undescribed.is_some_and(|(since, _)| since.elapsed() > SETTLING)
    }

    pub fn age(&self) -> Duration {
        self.file
            .metadata()
            .and_then(|status| status.modified())
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default()
    }
}

pub(super) fn is_archived(path: &Path) -> bool {
    path.iter().any(|part| part == ARCHIVES)
}
