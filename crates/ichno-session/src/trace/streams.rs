//! Gives each track a stream. A track takes over one that ended before it began, so a trace has as
//! many files as it had threads at once.

use foldhash::HashMap;
use ichno_capture::Thread;

use super::output::Output;
use super::schema::Layout;
use super::stream::Stream;
use crate::rings::Burst;
use crate::{Error, Loss, Track};

/// So much is encoded at a time, which stays in the nearest cache.
const BURST_BYTES: usize = 8 << 10;

/// An event, as a stream holds it.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub class: u16,
    pub time: u64,
    pub cpu: u32,
    pub payload: &'a [u8],
}

pub(super) struct Streams {
    pub output: Output,
    /// After this, nothing more is written.
    pub failure: Option<Error>,
    pub has_failed: bool,
    pub layout: Layout,
    all: Vec<Stream>,
    idle: Vec<usize>,
    by_track: HashMap<u64, usize>,
    /// The id of the track that had the last event, and its stream.
    last: (u64, usize),
    scratch: Vec<u8>,
}

impl Streams {
    pub fn new(output: Output, layout: Layout) -> Self {
        Self {
            output,
            failure: None,
            has_failed: false,
            layout,
            all: Vec::new(),
            idle: Vec::new(),
            by_track: HashMap::default(),
            last: (u64::MAX, 0),
            scratch: vec![0; BURST_BYTES],
        }
    }

    fn take_idle(&mut self, owner: Thread, start: u64, is_for_windows: bool) -> usize {
        let suits = |&number: &usize| {
            self.all[number].time <= start && self.all[number].is_for_windows == is_for_windows
        };
        let number = match self.idle.iter().position(suits) {
            Some(position) => self.idle.swap_remove(position),
            None => {
                self.all.push(Stream::default());
                self.all.len() - 1
            }
        };
        let stream = &mut self.all[number];
        stream.set_owner(owner, &self.layout);
        stream.time = start;
        stream.is_for_windows = is_for_windows;
        number
    }

    #[inline(always)]
    fn number(&mut self, track: &Track) -> usize {
        if self.last.0 != track.id {
            self.last = (track.id, self.look_up(track));
        }
        self.last.1
    }

    fn look_up(&mut self, track: &Track) -> usize {
        if let Some(&number) = self.by_track.get(&track.id) {
            return number;
        }
        let number = self.take_idle(track.thread, track.start, false);
        self.by_track.insert(track.id, number);
        number
    }

    #[inline(always)]
    pub fn push(&mut self, track: &Track, event: Encoded<'_>) {
        let number = self.number(track);
        let stream = &mut self.all[number];
        stream.push(event.class, event.time, event.cpu, event.payload);
        if stream.pending() >= self.output.packet_bytes {
            self.flush(number);
        }
    }

    /// `id_of` gives a class's id in the trace, if its events are simply written.
    #[inline(always)]
    pub fn push_burst(
        &mut self,
        track: &Track,
        burst: &mut Burst<'_>,
        id_of: impl Fn(u16) -> Option<u16>,
    ) {
        let number = self.number(track);
        let stream = &mut self.all[number];
        // The event that fills the packet comes by itself, and has it written.
        let room = self.output.packet_bytes.saturating_sub(stream.pending() + 1).min(BURST_BYTES);
        stream.push_burst(burst, id_of, &mut self.scratch[..room]);
    }

    /// For an event that has been held back, while its thread may have had later ones.
    pub fn push_late(&mut self, track: &Track, event: Encoded<'_>) {
        if self.by_track.get(&track.id).is_some_and(|&number| self.all[number].time <= event.time) {
            return self.push(track, event);
        }
        let number = self.take_idle(track.thread, event.time, false);
        self.all[number].push(event.class, event.time, event.cpu, event.payload);
        self.release(number, event.time);
    }

    /// Makes sure that the track has a stream, so that what is held back now can usually go there.
    pub fn open(&mut self, track: &Track) {
        self.number(track);
    }

    /// A track that has no stream yet gets one under the name that it then has.
    pub fn rename(&mut self, track: &Track) {
        if let Some(&number) = self.by_track.get(&track.id) {
            self.all[number].set_owner(track.thread, &self.layout);
        }
    }

    pub fn lose(&mut self, track: &Track, loss: Loss) {
        let number = self.number(track);
        self.all[number].lose(loss);
    }

    pub fn add_window(&mut self, pid: u32, begin: u64, end: u64) {
        let number = self.take_idle(Thread { pid, ..Thread::default() }, begin, true);
        self.all[number].add_window(end);
        self.release(number, end);
    }

    pub fn close(&mut self, track: &Track, time: u64) {
        self.last.0 = u64::MAX;
        if let Some(number) = self.by_track.remove(&track.id) {
            self.release(number, time);
        }
    }

    fn release(&mut self, number: usize, time: u64) {
        self.all[number].leave(time);
        self.idle.push(number);
        if self.all[number].pending() >= self.output.packet_bytes {
            self.flush(number);
        }
    }

    #[cold]
    fn flush(&mut self, number: usize) {
        let stream = &mut self.all[number];
        if !self.has_failed {
            self.failure = self.output.flush(number, stream).err();
            self.has_failed = self.failure.is_some();
        }
        if self.has_failed {
            stream.discard();
        }
    }

    pub fn flush_all(&mut self) {
        for number in 0..self.all.len() {
            self.flush(number);
        }
        if !self.has_failed {
            self.failure = self.output.flush_retained(&self.layout).err();
            self.has_failed = self.failure.is_some();
        }
    }

    /// For tracks that were not closed, because the session's first sink had seen enough.
    pub fn leave_all(&mut self, time: u64) {
        for stream in &mut self.all {
            stream.leave(time);
        }
    }
}
