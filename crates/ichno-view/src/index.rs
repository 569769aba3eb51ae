//! The sketch of every segment, made in one pass and readable while it grows.

use std::sync::{Arc, RwLock, RwLockReadGuard};

use foldhash::HashMap;
use ichno_analysis::latency::Ends;
use ichno_analysis::stacks::Frame;
use ichno_analysis::walk::{Act, Step, World};
use ichno_ctf::model::Scope;
use ichno_reader::internal::Watch;
use ichno_reader::{Error, Item};

use crate::Pair;
use crate::cache::{Cache, Job, UNPOISONED};
use crate::holes::Holes;
use crate::rows::{Merge, RowId, Rows, Run};
use crate::scan::{Part, Pass, Segment, Source};
use crate::tracker::{Call, History, Sink, Tracker};

/// A sketch's runs last at most this part of their segment, until there are too many runs.
const RESOLUTION: u64 = 512;
const RUNS: usize = 3 << 20;
/// The segments that one picture may read again.
pub const REPLAYS: usize = 12;

#[derive(Clone, Default)]
pub struct Activity {
    pub events: u64,
    /// The ranks of the streams that tell of the thread, one for each trace.
    pub streams: Vec<u32>,
}

#[derive(Default)]
pub struct Index {
    pub segments: Vec<Segment>,
    /// By segment: the selected events up to its end.
    pub counts: Vec<u64>,
    pub rows: Rows,
    pub resolution: u64,
    pub history: History,
    pub world: World,
    /// By thread.
    pub activity: Vec<Activity>,
    /// By stream.
    pub stream_cpus: Vec<Option<u32>>,
    /// By event class.
    pub by_class: Vec<u64>,
    pub holes: Holes,
    pub too_deep: u64,
}

pub fn grain(segment: &Segment, resolution: u64) -> u64 {
    segment.end.abs_diff(segment.begin) / resolution
}

#[derive(Default)]
struct Unmerged {
    rows: Rows,
    too_deep: u64,
}

impl Sink for Unmerged {
    #[inline]
    fn add(&mut self, row: Option<RowId>, run: Run, _: &[Frame<Call>]) {
        match row {
            Some(row) => self.rows.grow(row).push(run),
            None => self.too_deep += 1,
        }
    }
}

type Exact = HashMap<RowId, Vec<Run>>;

struct Replay<'a>(Tracker<'a, Unmerged>, Vec<Exact>);

impl Pass for Replay<'_> {
    type Taken = [u64; 2];

    #[inline]
    fn step(&mut self, _: u64, step: &Step, keys: &[u64; 2], world: &World) {
        self.0.step(step, *keys, world);
    }

    fn cut(&mut self, _: Segment, _: &World) {
        let mut rows = Exact::default();
        self.0.sink.rows.each(|id, row| _ = rows.insert(id, std::mem::take(row)));
        self.1.push(rows);
    }
}

pub struct Indexer {
    index: Arc<RwLock<Index>>,
    ends: Option<Arc<Ends>>,
    job: Job<()>,
    exact: Cache<usize, Exact>,
}

fn scan(
    source: &Source,
    ends: Option<&Ends>,
    part: Part<'_>,
    watch: Arc<Watch>,
    pass: &mut impl Pass<Taken = [u64; 2]>,
) -> Result<World, Error> {
    let depth = |class| ends.map_or(Scope::PacketContext, |ends| ends.depth(class));
    source.scan(
        part,
        watch,
        depth,
        |event, bytes| ends.map_or([0; 2], |ends| ends.keys(event, bytes)),
        pass,
    )
}

impl Indexer {
    pub fn start(source: &Arc<Source>, pair: Option<&Pair>) -> Result<Self, Error> {
        let ends = pair.map(|pair| Ends::new(&source.reader, &source.walk, &pair.measure()));
        let ends = ends.transpose()?.map(Arc::new);
        let index = Arc::new(RwLock::new(Index { resolution: RESOLUTION, ..Index::default() }));
        let (source, shared, own_ends) = (source.clone(), index.clone(), ends.clone());
        let job = Job::start(Box::new(move |watch| {
            let mut builder = Builder::new(&source, &shared);
            let world = scan(&source, own_ends.as_deref(), Part::All, watch, &mut builder)?;
            builder.finish(world);
            std::thread::spawn(move || source.find_packets());
            Ok(())
        }))?;
        Ok(Self { index, ends, job, exact: Cache::new(REPLAYS + 4) })
    }

    /// Whether it is complete, or soon will be.
    pub fn wait(&self) -> Result<bool, Error> {
        Ok(self.job.wait()?.is_some())
    }

    pub fn bytes(&self) -> u64 {
        self.job.bytes()
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().expect(UNPOISONED)
    }

    pub fn replay(
        &self,
        source: &Source,
        part: Part<'_>,
        watch: Arc<Watch>,
        pass: &mut impl Pass<Taken = [u64; 2]>,
    ) -> Result<World, Error> {
        scan(source, self.ends.as_deref(), part, watch, pass)
    }

    /// The runs that end in each segment, none of them merged.
    pub fn exact(
        &self,
        source: &Source,
        index: &Index,
        segments: &[usize],
    ) -> Result<Vec<Arc<Exact>>, Error> {
        self.exact.get_all(segments, |range| {
            let past = Some((&index.history, range.start as u32));
            let mut replay = Replay(Tracker::new(Unmerged::default(), past), Vec::new());
            self.replay(
                source,
                Part::Again(&index.segments[range], &index.world),
                Arc::default(),
                &mut replay,
            )?;
            Ok(replay.1)
        })
    }
}

struct Builder<'a> {
    index: &'a RwLock<Index>,
    tracker: Tracker<'static, Unmerged>,
    /// By stream: its trace's first stream.
    leaders: Vec<u32>,
    activity: Vec<Activity>,
    stream_cpus: Vec<Option<u32>>,
    by_class: Vec<u64>,
    runs: usize,
}

impl<'a> Builder<'a> {
    fn new(source: &Source, index: &'a RwLock<Index>) -> Self {
        let leaders = crate::holes::leaders(&source.reader);
        Self {
            index,
            tracker: Tracker::new(Unmerged::default(), None),
            stream_cpus: vec![None; leaders.len()],
            leaders,
            activity: Vec::new(),
            by_class: vec![0; source.walk.meanings.len()],
            runs: 0,
        }
    }

    #[inline]
    fn meet(&mut self, thread: u32, stream: u32) -> &mut Activity {
        if self.activity.len() <= thread as usize {
            self.activity.resize_with(thread as usize + 1, Activity::default);
        }
        let (activity, leader) =
            (&mut self.activity[thread as usize], self.leaders[stream as usize]);
        if !activity.streams.contains(&leader) {
            activity.streams.push(leader);
        }
        activity
    }

    fn publish(&mut self, index: &mut Index, grain: u64) {
        self.tracker.sink.rows.each(|id, runs| {
            let row = index.rows.grow(id);
            let before = row.len();
            sketch(runs, row, grain);
            self.runs += row.len() - before;
            runs.clear();
            // Each of thousands of threads may once have filled a segment.
            runs.shrink_to(if id.track < 16 { usize::MAX } else { 1024 });
        });
        index.too_deep = self.tracker.sink.too_deep;
        index.activity.clone_from(&self.activity);
        index.stream_cpus.clone_from(&self.stream_cpus);
        index.by_class.clone_from(&self.by_class);
    }

    fn coarsen(&mut self, Index { rows, segments, resolution, .. }: &mut Index) {
        (*resolution, self.runs) = (*resolution / 2, 0);
        rows.each(|_, row| {
            for runs in std::mem::take(row).chunk_by(|a, b| a.segment == b.segment) {
                sketch(runs, row, grain(&segments[runs[0].segment as usize], *resolution));
            }
            row.shrink_to_fit();
            self.runs += row.len();
        });
    }

    fn finish(mut self, world: World) {
        let index = &mut *self.index.write().expect(UNPOISONED);
        self.tracker.finish(index.segments.last().map_or(0, |last| last.end), &world, false);
        self.publish(index, 0);
        index.world = world;
    }
}

/// The first run stays apart: it may begin in an earlier segment, and be drawn with that one.
fn sketch(runs: &[Run], out: &mut Vec<Run>, grain: u64) {
    let (apart, rest) = runs.split_at(runs.len().min(2));
    out.extend(apart);
    rest.iter().for_each(|run| run.push_to(out, grain));
}

impl Pass for Builder<'_> {
    type Taken = [u64; 2];

    #[inline]
    fn step(&mut self, _: u64, step: &Step, keys: &[u64; 2], world: &World) {
        let selected = u64::from(step.selected == Some(true));
        self.meet(step.thread, step.stream).events += selected;
        self.by_class[step.class as usize] += selected;
        if step.stack != step.thread {
            self.meet(step.stack, step.stream).events += selected;
        }
        if let Act::Switch { to: other, .. } | Act::Wake(other) = step.act {
            self.meet(other, step.stream);
            self.stream_cpus[step.stream as usize] = step.cpu;
        }
        self.tracker.step(step, *keys, world);
    }

    fn cut(&mut self, segment: Segment, world: &World) {
        let index = &mut *self.index.write().expect(UNPOISONED);
        self.publish(index, grain(&segment, index.resolution));
        self.tracker.save(&mut index.history);
        index.segments.push(segment);
        index.counts.push(self.by_class.iter().sum());
        if index.world.size() != world.size() {
            index.world.clone_from(world);
        }
        if self.runs > RUNS && index.resolution > 1 {
            self.coarsen(index);
        }
    }

    fn note(&mut self, item: &Item) {
        self.index.write().expect(UNPOISONED).holes.add(item, &self.leaders);
    }
}
