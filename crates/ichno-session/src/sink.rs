//! What a session gives its consumer.

use ichno_capture::Thread;

use crate::rings::Burst;
use crate::{Catalog, Error, KernelItem, Mappings, Remark};

/// One thread's events from one source, which come in time order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Track {
    /// No other track of the session has it, and it is never 0.
    pub id: u64,
    /// Its name follows the thread's. All zeros stands for threads that are not told apart.
    pub thread: Thread,
    /// No event or loss of it is earlier.
    pub start: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub cpu: u32,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    /// The payload fits the class's [description](Catalog::description).
    Tracepoint {
        class: u16,
        payload: &'a [u8],
    },
    Hit(Hit<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// The number of a [site](Catalog::site).
    pub site: u32,
    /// The call of this entry site has left by a jump whose return cannot be followed. It has no values.
    pub is_tail_call: bool,
    /// The same at a call's entry and its end: the address of its return address. In Go, it is that
    /// address's distance from the top of the goroutine's stack.
    pub frame: u64,
    /// 0 outside Go.
    pub goroutine: u64,
    /// As the site's capture plan lays them out.
    pub values: &'a [u8],
}

impl Hit<'_> {
    /// Tells the call from every other that is open in its process.
    #[inline]
    pub fn call_key(&self) -> u64 {
        // Goroutines are then far apart, and a frame cannot bridge the distance.
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        self.frame.wrapping_add(self.goroutine.wrapping_mul(ODD))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub events: u64,
    /// Chunks that were overwritten.
    pub chunks: u64,
}

/// The target is ready, and a command has not run yet.
#[derive(Clone)]
pub struct Start {
    pub time: u64,
    /// What turns a time into the time of day.
    pub epoch_ns: i64,
    /// 0 for every process.
    pub pid: u32,
    /// Those of a target that was running already.
    pub processes: Vec<u32>,
    /// What turns the kernel's times into the session's.
    pub kernel_offset_ns: i64,
    pub mappings: Mappings,
}

/// What a sink needs that costs the program or the session something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// All tracks' events in one order of time, so that a cause comes before its effect.
    pub time_order: bool,
    /// Events wait for one round, so that those still being written are not left behind.
    pub settled_time: bool,
    pub cpu: bool,
    /// The names of threads, in the kernel's hits.
    pub names: bool,
    /// Where processes have their files, even after they have ended.
    pub mappings: bool,
    /// Hits of the unwinder, and what the kernel's probes cost.
    pub whole_calls: bool,
    /// Rings hold a million hits by default, since the sink can stall on any one of them.
    pub large_buffers: bool,
    /// It is a flight recorder itself, so the rings are drained even in `overwrite` mode.
    pub holds_programs: bool,
}

pub trait Sink {
    fn needs(&self) -> Needs;
    fn start(&mut self, start: Start);
    fn event(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>);
    /// Whether it is worth offering it a [`burst`](Self::burst) after a tracepoint's event.
    fn takes_bursts(&self) -> bool {
        false
    }
    /// The track's next events. Those that it does not take come one by one.
    fn burst(&mut self, _: &Track, _: &mut Burst<'_>) {}
    /// A tracepoint's event that its process has retained. It belongs to no track, and may be of any age.
    fn retained(&mut self, catalog: &Catalog, thread: Thread, event: &Event<'_>);
    /// Only a sink that has asked for the kernel's sources gets these.
    fn kernel(&mut self, _: KernelItem<'_>) {}
    /// Only a sink whose options have hooks gets these.
    fn hook(&mut self, _: &ichno_bpf::hooks::Hit<'_>) {}
    /// The track has a new name, from its next event on.
    fn rename(&mut self, track: &Track);
    /// Events are missing between the track's last one and `time`.
    fn loss(&mut self, track: &Track, loss: Loss, time: u64);
    /// The process, or an unknown one if `pid` is 0, had no probes for a while. This can come late.
    fn unprobed(&mut self, pid: u32, begin: u64, end: u64);
    fn close(&mut self, track: &Track, time: u64);
    /// Every event up to `time` has come. With `is_urgent`, they must be kept for good at once.
    fn advance(&mut self, catalog: &Catalog, time: u64, is_urgent: bool) -> Result<(), Error>;
    /// Comes after an urgent `advance`, where a flight recorder must write what it holds.
    fn take_snapshot(&mut self) -> Result<(), Error> {
        Ok(())
    }
    /// Whether somebody waits for each event, so that the session must not sleep for long.
    fn is_watched(&self) -> bool {
        true
    }
    /// Whether it wants no more events.
    fn is_done(&self) -> bool;
    /// `is_whole` unless an error has stopped the session.
    fn finish(&mut self, catalog: &Catalog, time: u64, is_whole: bool) -> Result<(), Error>;
    /// Instead of `finish`, where nothing has run.
    fn abandon(&mut self);
}

/// Hears what the user should know before the session ends.
pub trait Observer {
    fn remark(&mut self, remark: &Remark);
    /// The session has stopped, and the command runs on.
    fn failed(&mut self, error: &Error);
}

/// The second sink, if there is one, gets whatever the first still wants.
pub struct Both<First, Second>(pub First, pub Option<Second>);

impl<First: Sink, Second: Sink> Both<First, Second> {
    #[inline]
    fn second(&mut self) -> Option<&mut Second> {
        self.1.as_mut().filter(|_| !self.0.is_done())
    }
}

impl<First: Sink, Second: Sink> Sink for Both<First, Second> {
    fn needs(&self) -> Needs {
        let first = self.0.needs();
        let second = self.1.as_ref().map(Sink::needs).unwrap_or_default();
        Needs {
            time_order: first.time_order || second.time_order,
            settled_time: first.settled_time || second.settled_time,
            cpu: first.cpu || second.cpu,
            names: first.names || second.names,
            mappings: first.mappings || second.mappings,
            whole_calls: first.whole_calls || second.whole_calls,
            holds_programs: false,
            large_buffers: first.large_buffers || second.large_buffers,
        }
    }

    fn start(&mut self, start: Start) {
        if let Some(second) = &mut self.1 {
            second.start(start.clone());
        }
        self.0.start(start);
    }

    #[inline]
    fn event(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>) {
        if let Some(second) = self.second() {
            second.event(catalog, track, event);
        }
        self.0.event(catalog, track, event);
    }

    fn takes_bursts(&self) -> bool {
        self.1.is_none() && self.0.takes_bursts()
    }

    fn burst(&mut self, track: &Track, burst: &mut Burst<'_>) {
        self.0.burst(track, burst);
    }

    fn retained(&mut self, catalog: &Catalog, thread: Thread, event: &Event<'_>) {
        if let Some(second) = self.second() {
            second.retained(catalog, thread, event);
        }
        self.0.retained(catalog, thread, event);
    }

    #[inline]
    fn hook(&mut self, hit: &ichno_bpf::hooks::Hit<'_>) {
        self.0.hook(hit);
    }

    fn rename(&mut self, track: &Track) {
        if let Some(second) = self.second() {
            second.rename(track);
        }
        self.0.rename(track);
    }

    fn loss(&mut self, track: &Track, loss: Loss, time: u64) {
        if let Some(second) = self.second() {
            second.loss(track, loss, time);
        }
        self.0.loss(track, loss, time);
    }

    fn unprobed(&mut self, pid: u32, begin: u64, end: u64) {
        if let Some(second) = &mut self.1 {
            second.unprobed(pid, begin, end);
        }
        self.0.unprobed(pid, begin, end);
    }

    fn close(&mut self, track: &Track, time: u64) {
        if let Some(second) = &mut self.1 {
            second.close(track, time);
        }
        self.0.close(track, time);
    }

    fn advance(&mut self, catalog: &Catalog, time: u64, is_urgent: bool) -> Result<(), Error> {
        self.0.advance(catalog, time, is_urgent)?;
        self.1.as_mut().map_or(Ok(()), |second| second.advance(catalog, time, is_urgent))
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.0.is_done()
    }

    fn finish(&mut self, catalog: &Catalog, time: u64, is_whole: bool) -> Result<(), Error> {
        let second =
            self.1.as_mut().map_or(Ok(()), |second| second.finish(catalog, time, is_whole));
        self.0.finish(catalog, time, is_whole).and(second)
    }

    fn abandon(&mut self) {
        self.0.abandon();
        if let Some(second) = &mut self.1 {
            second.abandon();
        }
    }
}
