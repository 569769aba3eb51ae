//! An index with the work that makes it, and the replays of its segments.

use std::ops::Range;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use foldhash::HashMap;
use ichno_ctf::model::Scope;
use ichno_model::{Model, Pairing, Survey};
use ichno_stream::Watch;

use crate::builder::build;
use crate::cache::{Cache, Job, UNPOISONED};
use crate::error::Error;
use crate::index::Index;
use crate::lanes::AllLanes;
use crate::options::Options;
use crate::rows::{Arrow, RowId, Run};
use crate::scan::{Pass, Segment, Source};
use crate::store::Store;
use crate::tracker::{Keeper, Tracker};
use crate::viewport::REPLAYS;

/// A trace with no more segments is whole before anyone could see it grow.
const FIRST_SEGMENTS: usize = 8;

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
    pub source: Arc<Source>,
    /// The source's, with the user's pairing if this index is for one.
    pub survey: Arc<Survey>,
    index: Arc<RwLock<Index>>,
    job: Job<()>,
    exact: Cache<usize, Exact>,
    /// By the segment in which they end.
    pub arrows: Cache<usize, Vec<Arrow>>,
}

impl Indexer {
    pub fn start(
        source: &Arc<Source>,
        pairing: Option<&Pairing>,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut survey = source.survey.clone();
        if let Some(pairing) = pairing {
            survey.pair(pairing)?;
        }
        let survey = Arc::new(survey);
        let index = Arc::new(RwLock::new(Index::new(&survey)));
        let store = Store::new(source, pairing, options);
        let job = Job::start(Box::new({
            let source = source.clone();
            let survey = survey.clone();
            let index = index.clone();
            move |watch| {
                let stored = store.as_ref().and_then(Store::load);
                let is_new = stored.is_none();
                match stored {
                    Some(stored) => *index.write().expect(UNPOISONED) = stored,
                    None => build(&source, &survey, &index, watch.clone()),
                }
                let store = store.filter(|_| is_new && !watch.is_cancelled());
                std::thread::spawn(move || {
                    source.find_packets();
                    // Without a stored index, the next opening only takes longer.
                    let _ = store.map(|store| store.save(&index.read().expect(UNPOISONED)));
                });
                Ok(())
            }
        }))?;
        let exact = Cache::new(REPLAYS + 4);
        Ok(Self { source: source.clone(), survey, index, job, exact, arrows: Cache::new(REPLAYS) })
    }

    /// Whether it is complete, or soon will be.
    pub fn wait(&self) -> Result<bool, Error> {
        Ok(self.job.wait()?.is_some())
    }

    /// Whether a part of it can be drawn, and the rest is still to come.
    pub fn is_under_way(&self) -> bool {
        !self.job.is_done() && self.read().segments.len() > FIRST_SEGMENTS
    }

    pub fn bytes(&self) -> u64 {
        self.job.bytes()
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().expect(UNPOISONED)
    }

    pub fn replay<'a, P: Pass<Taken = ()>>(
        &'a self,
        index: &'a Index,
        segments: Range<usize>,
        watch: Arc<Watch>,
        pass: &mut P,
    ) -> Model<'a, P> {
        let what = (&*self.survey, index.again(segments));
        self.source.scan(what, watch, |_| Scope::PacketContext, |_, _| (), pass)
    }

    /// The runs that end in each segment, none of them merged.
    pub fn exact(&self, index: &Index, segments: &[usize]) -> Result<Vec<Arc<Exact>>, Error> {
        self.exact.get_all(segments, |range| {
            let mut tracker = Tracker::new(Vec::new(), &self.source, self.survey.has_pairs());
            tracker.segment = range.start as u32;
            tracker.lanes = AllLanes::resume(&index.lanes, tracker.segment);
            tracker.interrupts = index.interrupts[range.start].clone();
            self.replay(index, range, Arc::default(), &mut tracker);
            Ok(tracker.keeper)
        })
    }
}
