//! Walks all of a trace, or some of its segments again. Every walk cuts at the same steps.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ichno_analysis::Notes;
use ichno_analysis::walk::{Step, Visitor, Walk, World};
use ichno_ctf::model::Scope;
use ichno_reader::internal::{Decoded, Slice, Watch, catalog, slices};
use ichno_reader::{Error, Item, Reader};

/// A segment ends at either.
const STEPS: u64 = 1 << 15;
const BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Segment {
    /// Of its first and its last step.
    pub begin: i64,
    pub end: i64,
    /// The number of its first step.
    pub first: u64,
    pub steps: u64,
    /// The steps before it that have its first time; `None` if time runs backwards in it.
    ties: Option<u64>,
    /// By CPU, before its first step.
    running: Vec<Option<u32>>,
}

pub trait Pass: Send {
    /// What is taken from each event, on any core.
    type Taken: Send;

    /// The step's time is never before that of the one before.
    fn step(&mut self, number: u64, step: &Step, taken: &Self::Taken, world: &World);
    fn cut(&mut self, _: Segment, _: &World) {}
    fn note(&mut self, _: &Item) {}
}

pub enum Part<'a> {
    All,
    /// Consecutive segments, and a world that has all their threads.
    Again(&'a [Segment], &'a World),
}

pub struct Source {
    pub reader: Reader,
    pub walk: Walk,
    slices: OnceLock<Vec<Slice>>,
}

impl Source {
    pub fn new(reader: &Reader, binaries: &[PathBuf], notes: Notes<'_>) -> Result<Self, Error> {
        let mut walk = Walk::new(reader)?;
        walk.name_functions(binaries, notes)?;
        Ok(Self { reader: reader.clone(), walk, slices: OnceLock::new() })
    }

    /// Lets later walks skip to a segment, also in a trace without index files.
    pub fn find_packets(&self) {
        let bytes: u64 = catalog(&self.reader).streams.iter().map(|stream| stream.bytes()).sum();
        self.slices.get_or_init(|| slices(&self.reader, BYTES.max(bytes / 256)));
    }

    fn reader_from(&self, begin: i64) -> Reader {
        let reader = self.reader.clone();
        let Some(slices) = self.slices.get() else { return reader.within((begin, i64::MAX)) };
        let slice =
            &slices[slices.partition_point(|slice| slice.range.1 < begin).min(slices.len() - 1)];
        let range = (begin, slices[slices.len() - 1].range.1);
        reader.sliced(Slice { range, starts: slice.starts.clone() })
    }

    /// `take` may read the scopes up to `depth`, and has bytes that are empty at each new batch.
    pub fn scan<P: Pass>(
        &self,
        part: Part<'_>,
        watch: Arc<Watch>,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> P::Taken + Sync,
        pass: &mut P,
    ) -> Result<World, Error> {
        let (mut reader, mut number, mut wanted) = (self.reader.clone(), 0, 0..u64::MAX);
        let mut world = match part {
            Part::All => self.walk.world.clone(),
            Part::Again(_, world) => world.clone(),
        };
        let mut running = &[][..];
        if let Part::Again(segments @ [first, ..], _) = part {
            wanted = first.first..first.first + segments.iter().map(|s| s.steps).sum::<u64>();
            // Where time runs backwards, only counting from the start finds the same steps.
            if let Some(ties) = first.ties.filter(|_| segments.iter().all(|s| s.ties.is_some())) {
                (reader, number) = (self.reader_from(first.begin), first.first - ties);
                running = &first.running;
            }
        }
        for (index, cpu) in world.cpus.iter_mut().enumerate() {
            cpu.running = running.get(index).copied().flatten();
        }
        let mut walk = self.walk.resumed(reader.watched(watch), world);
        let (latest, running) = (i64::MIN, Vec::new());
        let mut cutter =
            Cutter { pass, number, wanted, latest, ties: 0, bytes: 0, open: None, running };
        let take = |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
            ((event.entry.record.end - event.entry.record.start) / 8, take(event, bytes))
        };
        match walk.run(|_| true, depth, take, &mut cutter, &mut drop) {
            Err(error) if cutter.number < cutter.wanted.end => return Err(error),
            _ => cutter.cut(&walk.world),
        }
        Ok(walk.world)
    }
}

struct Cutter<'a, P> {
    pass: &'a mut P,
    /// Of the next step.
    number: u64,
    wanted: std::ops::Range<u64>,
    latest: i64,
    /// The steps so far whose own time is the latest.
    ties: u64,
    bytes: u64,
    open: Option<Segment>,
    running: Vec<Option<u32>>,
}

impl<P: Pass> Cutter<'_, P> {
    fn cut(&mut self, world: &World) {
        if let Some(segment) = self.open.take() {
            let steps = self.number - segment.first;
            self.pass.cut(Segment { end: self.latest, steps, ..segment }, world);
        }
        (self.bytes, self.running) = (0, world.cpus.iter().map(|cpu| cpu.running).collect());
    }
}

impl<P: Pass> Visitor for Cutter<'_, P> {
    type Extra = (u32, P::Taken);

    #[inline]
    fn event(
        &mut self,
        step: &Step,
        extra: &Self::Extra,
        _: &[u8],
        world: &World,
    ) -> Result<(), Error> {
        let (number, time) = (self.number, step.time.max(self.latest));
        let ties = if time == self.latest { self.ties } else { 0 };
        (self.number, self.latest, self.ties) =
            (number + 1, time, ties + u64::from(step.time == time));
        if number < self.wanted.start {
            return Ok(());
        }
        let segment = self.open.get_or_insert_with(|| {
            let running = std::mem::take(&mut self.running);
            Segment { begin: time, end: time, first: number, steps: 0, ties: Some(ties), running }
        });
        if step.time == time {
            self.pass.step(number, step, &extra.1, world);
        } else {
            segment.ties = None;
            self.pass.step(number, &Step { time, ..*step }, &extra.1, world);
        }
        self.bytes += u64::from(extra.0);
        if self.number - segment.first == STEPS || self.bytes >= BYTES {
            self.cut(world);
        }
        // Only an error stops a walk.
        if self.number == self.wanted.end { Err(Error::new(String::new())) } else { Ok(()) }
    }

    fn note(&mut self, item: &Item, _: &World) -> Result<(), Error> {
        self.pass.note(item);
        Ok(())
    }
}
