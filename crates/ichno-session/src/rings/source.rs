//! Finds the threads that have a ring, and takes each through the session's rounds.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ichno_ring::layout::{DISCARD, LIVE};
use ichno_ring::notice::Message;
use ichno_ring::{Position, sys};
use wildmatch::WildMatch;

use super::buffer::{Shared, ThreadBuffer, description};
use super::flight::{History, Suspects};
use super::memory::{Memory, RingSettings};
use super::notices::Notices;
use super::reader::SlotReader;
use super::rules::Rules;
use super::threads::padded;
use crate::remark::Absent;
use crate::source::{Delivery, Pressure, Round, Source};
use crate::summary::add;
use crate::{Error, Mode, Remark, Sink, Summary, Tracepoints};

pub(crate) struct Rings {
    shared: Shared,
    tracepoints: Option<Tracepoints>,
    /// In the order of their starts, so that threads can follow one another in a trace's stream.
    buffers: Vec<ThreadBuffer>,
    /// In `overwrite` mode.
    history: Option<History>,
    /// For a flight recorder.
    suspects: Option<Suspects>,
    is_offered: bool,
    /// It hears the pid of each new thread.
    pub joiners: Option<Sender<u32>>,
    is_snapshot: bool,
    notices: Notices,
    /// The last round's. Their threads may have claimed a slot only after that round had looked.
    renames: Vec<Message>,
    /// The sum of the readers' positions when this round began.
    progress: Position,
    start: u64,
}

impl Rings {
    pub fn new(memory: Memory, settings: RingSettings, rules: Rules) -> Self {
        Self {
            shared: Shared::new(memory, rules),
            tracepoints: settings.tracepoints,
            buffers: Vec::new(),
            history: (settings.mode == Mode::Overwrite).then(History::default),
            suspects: (settings.watches_crashes || settings.mode == Mode::Overwrite)
                .then(Suspects::default),
            is_offered: settings.is_offered,
            joiners: None,
            is_snapshot: false,
            notices: Notices::default(),
            renames: Vec::new(),
            progress: Position::default(),
            start: sys::monotonic_ns(),
        }
    }

    #[cfg(feature = "fuzzing")]
    pub fn into_memory(self) -> Memory {
        self.shared.memory
    }

    fn readers(&self) -> impl Iterator<Item = &SlotReader> {
        self.buffers.iter().filter_map(|buffer| buffer.reader.as_ref())
    }

    fn progress(&self) -> Position {
        self.readers().map(SlotReader::position).fold(Position::default(), |sum, one| Position {
            chunk: sum.chunk.wrapping_add(one.chunk),
            offset: sum.offset.wrapping_add(one.offset),
        })
    }

    fn find_new_threads(&mut self) {
        let control = self.shared.memory.control;
        let used = (control.header.slots_used.load(Acquire) as usize).min(control.slots.len());
        let mut is_known = vec![false; used];
        for reader in self.readers().filter(|reader| reader.index < used) {
            is_known[reader.index] = true;
        }
        for (index, slot) in control.slots[..used].iter().enumerate() {
            if !is_known[index] && slot.state.load(Acquire) >= LIVE {
                let mut buffer = ThreadBuffer::new(SlotReader::new(index, slot), &control);
                apply_renames(&self.renames, &mut buffer);
                if let Some(joiners) = &self.joiners {
                    let _ = joiners.send(buffer.thread.pid);
                }
                self.buffers.push(buffer);
            }
        }
    }

    fn report_unmatched_globs<S: Sink>(&self, names: &[String], delivery: &Delivery<'_, S>) {
        // These are no tracepoints, and no glob changes them.
        const OF_FUNCTIONS: [&str; 2] = ["ichno:call", "ichno:return"];
        let Some(Tracepoints { include, exclude, .. }) = &self.tracepoints else { return };
        let globs = include
            .iter()
            .flatten()
            .map(|glob| ("the event", glob))
            .chain(exclude.iter().map(|glob| ("--exclude", glob)));
        for (option, glob) in globs {
            let pattern = WildMatch::new(glob);
            let is_of_functions = delivery.catalog.site_count() > 0
                && OF_FUNCTIONS.iter().any(|name| pattern.matches(name));
            if !is_of_functions && !names.iter().any(|name| pattern.matches(name)) {
                delivery.remarks.add(Remark::Unmatched {
                    option,
                    pattern: glob.clone(),
                    absent: Absent::Tracepoint,
                });
            }
        }
    }
}

fn apply_renames(renames: &[Message], buffer: &mut ThreadBuffer) {
    for rename in renames {
        let stamp = rename.stamp.wrapping_sub(buffer.shift);
        // A process that may not ask for its own id gives 0.
        let is_own =
            rename.tid == buffer.thread.tid && [0, buffer.thread.pid].contains(&rename.pid);
        if is_own {
            buffer.watch.rename(stamp, padded(&rename.text));
        }
    }
}

impl<S: Sink> Source<S> for Rings {
    fn prepare(&mut self, is_snapshot: bool) -> Result<(), Error> {
        self.find_new_threads();
        let now = Instant::now();
        let memory = &mut self.shared.memory;
        let uses_counter = memory.control.settings.uses_counter != 0;
        for buffer in &mut self.buffers {
            let Some(reader) = &mut buffer.reader else { continue };
            reader.has_ended |= reader.is_dead();
            if !reader.has_ended {
                buffer.watch.look(&buffer.thread, reader, memory, now);
            } else if let Some(suspects) = &mut self.suspects {
                suspects.add(buffer.thread.pid);
            }
        }
        if let Some(history) = &mut self.history {
            history.allow(self.buffers.len() * memory.control.settings.ring_bytes());
            // Every ring is copied before any is written, so that they all show the same moment.
            for buffer in self.buffers.iter_mut().filter(|buffer| is_snapshot || buffer.has_ended())
            {
                buffer.snapshot(memory)?;
                if buffer.has_ended() {
                    buffer.detach(sys::stamp(uses_counter));
                }
            }
            if is_snapshot {
                self.buffers.extend(history.take_all());
                // Every stamp that was copied is then earlier, even from a core whose TSC is slightly ahead.
                std::thread::sleep(Duration::from_micros(10));
            }
        }
        self.is_snapshot = is_snapshot;
        self.buffers.sort_by_key(|buffer| buffer.start);
        Ok(())
    }

    fn begin(&mut self, round: Round, delivery: &mut Delivery<'_, S>) -> usize {
        let previous = std::mem::replace(&mut self.shared.round, round);
        self.renames = self.notices.take(&self.shared.memory.control, &delivery.remarks);
        for buffer in &mut self.buffers {
            apply_renames(&self.renames, buffer);
            buffer.watch.accept_seen_name(previous.stamp);
        }
        self.progress = self.progress();
        let Some(history) = self.history.as_mut().filter(|_| !self.is_snapshot) else {
            return self.buffers.len();
        };
        for buffer in self.buffers.extract_if(.., |buffer| buffer.has_ended()) {
            history.keep(buffer);
        }
        while let Some(mut oldest) = history.evict() {
            oldest.finish(round.stamp, delivery);
        }
        0
    }

    fn deliver(
        &mut self,
        queue: usize,
        until: Option<u64>,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Option<u64>, Error> {
        self.buffers[queue].deliver(until, &mut self.shared, delivery)
    }

    fn end(&mut self, _: &mut Delivery<'_, S>) -> Pressure {
        // In `block` mode, a thread wakes the session for each chunk.
        let progress = self.progress();
        let is_filling = self.shared.memory.control.settings.mode == DISCARD
            && progress.chunk != self.progress.chunk;
        self.buffers.retain(|buffer| !buffer.is_finished);
        if self.readers().any(|reader| !reader.has_ended && reader.is_waiting()) {
            Pressure::Blocked
        } else if is_filling {
            Pressure::Rising
        } else if progress != self.progress || !self.is_offered {
            Pressure::None
        } else if self.readers().any(|reader| reader.slot.is_resident.load(Relaxed) != 0) {
            // A real-time thread makes no system call to wake the session.
            Pressure::Quiet
        } else {
            Pressure::Asleep
        }
    }

    fn saw_crash(&mut self) -> bool {
        self.suspects
            .as_mut()
            .is_some_and(|suspects| suspects.saw_crash(&self.shared.memory.control))
    }

    fn finish(&mut self, delivery: &mut Delivery<'_, S>, summary: &mut Summary) {
        let control = self.shared.memory.control;
        let now = delivery.clock.read();
        for mut buffer in self.buffers.drain(..) {
            buffer.finish(now, delivery);
        }
        let without_slot = control.header.without_slot.load(Acquire);
        add(&mut delivery.lost.without_memory, without_slot);
        let end = delivery.clock.ns(now);
        delivery.lose_unattributed(without_slot, self.start, end);
        self.notices.finish(&control, delivery);
        if let missing @ 1.. = control.header.not_kept.load(Relaxed) {
            delivery.remarks.add(Remark::NotKept(missing));
        }
        if self.is_offered {
            self.shared.memory.free_rings();
        }

        let mut names = Vec::new();
        for class in 0..control.settings.bucket_count as u16 {
            let Some(description) = description(&control, class) else { continue };
            if !control.is_enabled(class) && self.tracepoints.is_some() {
                summary.disabled.push(description.name.clone());
            }
            names.push(description.name);
        }
        let own = delivery.catalog.tracepoints.values().map(|description| description.name.clone());
        names.extend(own);
        self.report_unmatched_globs(&names, delivery);
        summary.disabled.sort();
        summary.disabled.dedup();
        summary.note_memory(&control);
    }
}
