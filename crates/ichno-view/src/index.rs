//! The sketch of every segment, made in one pass and readable while it grows.

use std::ops::Range;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use foldhash::{HashMap, HashSet};
use ichno_ctf::model::Scope;
use ichno_model::{Act, Entities, History, Model, Slice, SliceKind, Step, Survey};
use ichno_stream::{Item, Watch};

use crate::cache::{Cache, Job, UNPOISONED};
use crate::error::Error;
use crate::lanes::{AllLanes, SavedLanes};
use crate::missing::{LossWindows, leaders};
use crate::options::Pair;
use crate::rows::{Merge, RowId, Rows, Run};
use crate::scan::{Part, Pass, Segment, Source, grain};
use crate::tracker::{Keeper, Tracker};
use crate::viewport::REPLAYS;

/// A sketch's runs last at most this part of their segment, until there are too many runs.
const RESOLUTION: u64 = 512;
const RUNS: usize = 3 << 20;

#[derive(Clone, Default)]
pub struct Activity {
    pub events: u64,
    /// The ranks of the streams that tell of the thread, one for each trace.
    pub streams: Vec<u32>,
    is_unpublished: bool,
}

pub struct Index {
    pub segments: Vec<Segment>,
    /// By segment: the selected events up to its end.
    pub counts: Vec<u64>,
    pub rows: Rows,
    pub resolution: u64,
    history: History<()>,
    lanes: SavedLanes,
    /// The first steps of the slices that outlast their segment, and then prove to have no length
    /// that counts.
    pub uncounted: HashSet<u64>,
    /// By thread.
    pub activity: Vec<Activity>,
    /// By stream.
    pub stream_cpus: Vec<Option<u32>>,
    /// By event class.
    pub by_class: Vec<u64>,
    pub losses: LossWindows,
    pub too_deep: u64,
}

impl Index {
    fn new(survey: &Survey) -> Self {
        Self {
            segments: Vec::new(),
            counts: Vec::new(),
            rows: Rows::default(),
            resolution: RESOLUTION,
            history: survey.history(),
            lanes: SavedLanes::default(),
            uncounted: HashSet::default(),
            activity: Vec::new(),
            stream_cpus: Vec::new(),
            by_class: Vec::new(),
            losses: LossWindows::default(),
            too_deep: 0,
        }
    }

    pub fn entities(&self) -> &Entities {
        &self.history.facts().entities
    }

    pub fn again(&self, wanted: Range<usize>) -> Part<'_> {
        Part::Again { all: &self.segments, wanted, history: &self.history }
    }
}

type Exact = HashMap<RowId, Vec<Run>>;

/// Keeps each segment's rows as they are.
impl Keeper for Vec<Exact> {
    fn cut(tracker: &mut Tracker<'_, Self>, _: Segment, _: &mut Model<'_, Tracker<'_, Self>>) {
        let mut rows = Exact::default();
        tracker.rows.each(|id, row| _ = rows.insert(id, std::mem::take(row)));
        tracker.keeper.push(rows);
    }
}

pub struct Indexer {
    index: Arc<RwLock<Index>>,
    /// The source's, with the user's pair.
    survey: Arc<Survey>,
    job: Job<()>,
    exact: Cache<usize, Exact>,
}

fn scan<'a, P: Pass<Taken = ()>>(
    source: &Source,
    what: (&'a Survey, Part<'a>),
    watch: Arc<Watch>,
    pass: &mut P,
) -> Model<'a, P> {
    source.scan(what, watch, |_| Scope::PacketContext, |_, _| (), pass)
}

impl Indexer {
    pub fn start(source: &Arc<Source>, pair: Option<&Pair>) -> Result<Self, Error> {
        let mut survey = source.survey.clone();
        if let Some(pair) = pair {
            survey.pair(&pair.pairing())?;
        }
        let survey = Arc::new(survey);
        let index = Arc::new(RwLock::new(Index::new(&survey)));
        let job = Job::start(Box::new({
            let source = source.clone();
            let survey = survey.clone();
            let index = index.clone();
            move |watch| {
                build(&source, &survey, &index, watch);
                std::thread::spawn(move || source.find_packets());
                Ok(())
            }
        }))?;
        Ok(Self { index, survey, job, exact: Cache::new(REPLAYS + 4) })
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

    pub fn replay<'a, P: Pass<Taken = ()>>(
        &'a self,
        source: &Source,
        part: Part<'a>,
        watch: Arc<Watch>,
        pass: &mut P,
    ) -> Model<'a, P> {
        scan(source, (&self.survey, part), watch, pass)
    }

    /// The runs that end in each segment, none of them merged.
    pub fn exact(
        &self,
        source: &Source,
        index: &Index,
        segments: &[usize],
    ) -> Result<Vec<Arc<Exact>>, Error> {
        self.exact.get_all(segments, |range| {
            let first = range.start as u32;
            let mut tracker =
                Tracker::new(Vec::new(), AllLanes::resume(&index.lanes, first), first);
            self.replay(source, index.again(range), Arc::default(), &mut tracker);
            Ok(tracker.keeper)
        })
    }
}

fn build(source: &Source, survey: &Survey, index: &RwLock<Index>, watch: Arc<Watch>) {
    let leaders = leaders(&source.reader);
    let builder = Builder {
        index,
        stream_cpus: vec![None; leaders.len()],
        leaders,
        activity: Vec::new(),
        active: Vec::new(),
        by_class: vec![0; survey.meanings.len()],
        segment_start: 0,
        uncounted: Vec::new(),
        runs: 0,
    };
    let mut tracker = Tracker::new(builder, AllLanes::default(), 0);
    let is_paired = |class: usize| {
        survey.meanings[class].call_kind().is_some() || survey.meanings[class].is_pair_end()
    };
    for warning in [survey.unnamed_threads(is_paired), survey.separate_runs()].into_iter().flatten()
    {
        tracker.keeper.note(&warning);
    }
    let mut model = scan(source, (survey, Part::All), watch, &mut tracker);
    model.finish(&mut tracker);
    tracker.finish();
    let index = &mut *index.write().expect(UNPOISONED);
    publish(&mut tracker, index, 0);
    model.save(&mut index.history);
}

struct Builder<'a> {
    index: &'a RwLock<Index>,
    /// By stream: its trace's first stream.
    leaders: Vec<u32>,
    activity: Vec<Activity>,
    /// The threads whose activity the index does not have yet.
    active: Vec<usize>,
    stream_cpus: Vec<Option<u32>>,
    by_class: Vec<u64>,
    /// The number of the current segment's first step.
    segment_start: u64,
    uncounted: Vec<u64>,
    /// In the index.
    runs: usize,
}

impl Builder<'_> {
    #[inline(always)]
    fn meet(&mut self, thread: u32, stream: u32) -> &mut Activity {
        if self.activity.len() <= thread as usize {
            self.activity.resize_with(thread as usize + 1, Activity::default);
        }
        let activity = &mut self.activity[thread as usize];
        let leader = self.leaders[stream as usize];
        if !std::mem::replace(&mut activity.is_unpublished, true) {
            self.active.push(thread as usize);
        }
        if !activity.streams.contains(&leader) {
            activity.streams.push(leader);
        }
        activity
    }

    fn coarsen(&mut self, Index { rows, segments, resolution, .. }: &mut Index) {
        *resolution /= 2;
        self.runs = 0;
        rows.each(|_, row| {
            for runs in std::mem::take(row).chunk_by(|a, b| a.segment == b.segment) {
                sketch(runs, row, grain(&segments[runs[0].segment as usize], *resolution));
            }
            row.shrink_to_fit();
            self.runs += row.len();
        });
    }
}

/// Moves the tracker's runs to the index.
fn publish(tracker: &mut Tracker<'_, Builder<'_>>, index: &mut Index, grain: u64) {
    let builder = &mut tracker.keeper;
    tracker.rows.each(|id, runs| {
        let row = index.rows.grow(id);
        let before = row.len();
        sketch(runs, row, grain);
        builder.runs += row.len() - before;
        runs.clear();
        // Each of thousands of threads may once have filled a segment.
        runs.shrink_to(if id.track < 16 { usize::MAX } else { 0 });
    });
    index.too_deep = tracker.too_deep;
    index.uncounted.extend(builder.uncounted.drain(..));
    index.activity.resize_with(builder.activity.len(), Activity::default);
    for thread in builder.active.drain(..) {
        builder.activity[thread].is_unpublished = false;
        index.activity[thread].clone_from(&builder.activity[thread]);
    }
    index.stream_cpus.clone_from(&builder.stream_cpus);
    index.by_class.clone_from(&builder.by_class);
}

/// The first run stays apart: it may begin in an earlier segment, and be drawn with that one.
fn sketch(runs: &[Run], out: &mut Vec<Run>, grain: u64) {
    let (apart, rest) = runs.split_at(runs.len().min(2));
    out.extend(apart);
    for run in rest.iter() {
        run.push_to(out, grain);
    }
}

impl Keeper for Builder<'_> {
    #[inline]
    fn step(&mut self, step: &Step) {
        let selected = u64::from(step.selected == Some(true));
        self.meet(step.thread, step.stream).events += selected;
        self.by_class[step.class as usize] += selected;
        if step.stack != step.thread {
            self.meet(step.stack, step.stream).events += selected;
        }
        if let Act::Switch(ichno_model::Switch { to: other, .. }) | Act::Wake(other) = step.act {
            self.meet(other, step.stream);
            self.stream_cpus[step.stream as usize] = step.cpu;
        }
    }

    #[inline]
    fn slice(&mut self, slice: &Slice<'_, ()>) {
        // The history itself forgets the pairs that never end.
        let is_forgotten = slice.open.kind == SliceKind::Pair && !slice.ending.has_time();
        if slice.open.step < self.segment_start
            && !(slice.is_timed() && slice.is_selected)
            && !is_forgotten
        {
            self.uncounted.push(slice.open.step);
        }
    }

    fn note(&mut self, item: &Item) {
        self.index.write().expect(UNPOISONED).losses.add(item, &self.leaders);
    }

    fn cut(
        tracker: &mut Tracker<'_, Self>,
        segment: Segment,
        model: &mut Model<'_, Tracker<'_, Self>>,
    ) {
        let index = &mut *tracker.keeper.index.write().expect(UNPOISONED);
        publish(tracker, index, grain(&segment, index.resolution));
        model.save(&mut index.history);
        tracker.lanes.save(&mut index.lanes, tracker.segment);
        let builder = &mut tracker.keeper;
        builder.segment_start = segment.first + segment.steps;
        index.segments.push(segment);
        index.counts.push(builder.by_class.iter().sum());
        if builder.runs > RUNS && index.resolution > 1 {
            builder.coarsen(index);
        }
    }
}
