//! Answers the page's questions, and keeps what they have cost to work out.

use std::sync::Arc;

use ichno_analysis::latency::Measure;
use ichno_model::Pairing;
use ichno_stream::{Notes, Reader};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::{Cache, Job, Jobs};
use crate::error::Error;
use crate::explain::{self, Wanted};
use crate::flame::{self, Stacks};
use crate::indexer::Indexer;
use crate::latency::{self, Latency};
use crate::options::{Options, Pair};
use crate::plot::{Plot, Series, plottable};
use crate::question::Question;
use crate::rank::Ranking;
use crate::scan::Source;
use crate::search::Search;
use crate::table::{Found, Table, TableFilter};
use crate::{arrows, outline, picture, ros2, sched, summary, thread, typed};

/// These replay many segments or sum up the whole trace, and so wait until all of it is read.
const WAITING: [&str; 10] =
    ["flame", "heat", "latency", "rank", "sched", "search", "slice", "states", "summary", "thread"];

type Range = (i64, i64);
/// Which index an answer is from: a pairing's, or the trace's own.
type Of = Option<Pairing>;

pub struct Viewer {
    options: Options,
    indexer: Arc<Indexer>,
    pairings: Cache<Pairing, Indexer>,
    table: Table,
    filters: Jobs<TableFilter, Found>,
    plots: Jobs<Series, Plot>,
    latencies: Jobs<(Range, String), Latency>,
    flames: Jobs<(Of, Stacks, Range, Option<u32>), Value>,
    slices: Jobs<(Of, Wanted), Value>,
    rankings: Jobs<(Of, u32), Ranking>,
    states: Jobs<(u32, Range), Value>,
    searches: Jobs<String, Search>,
    ros2: Jobs<Range, Value>,
    sched: Jobs<Range, Value>,
}

/// A question, with the pairings that it names.
struct Asked<'a> {
    question: &'a Question,
    pairs: Vec<Pair>,
    /// The trace's own, and then one for each of `pairs`.
    indexers: Vec<Arc<Indexer>>,
}

impl Asked<'_> {
    /// The index that has the question's kind of slices.
    fn index(&self) -> Result<(Of, &Arc<Indexer>), Error> {
        let Some(number) = self.question.pairing() else { return Ok((None, &self.indexers[0])) };
        let pair = self.pairs.get(number).ok_or(Error::BadPairs)?;
        Ok((Some(pair.pairing()), &self.indexers[1 + number]))
    }

    fn thread(&self) -> Result<u32, Error> {
        let count = self.indexers[0].read().entities().threads.len();
        self.question.thread.filter(|&own| (own as usize) < count).ok_or(Error::NoThreadThere)
    }

    fn extent(&self) -> Range {
        let index = self.indexers[0].read();
        let ends = index.segments.first().zip(index.segments.last());
        ends.map_or((0, 0), |(first, last)| (first.begin, last.end))
    }
}

impl Viewer {
    pub fn new(reader: &Reader, options: Options, notes: Notes<'_>) -> Result<Self, Error> {
        let source = Arc::new(Source::new(reader, &options.binaries, notes)?);
        let viewer = Self {
            indexer: Indexer::start(&source, None, &options)?.into(),
            options,
            pairings: Cache::new(5),
            table: Table::default(),
            filters: Jobs::new(2),
            plots: Jobs::new(8),
            latencies: Jobs::new(2),
            flames: Jobs::new(3),
            slices: Jobs::new(1),
            rankings: Jobs::new(2),
            states: Jobs::new(1),
            searches: Jobs::new(1),
            ros2: Jobs::new(1),
            sched: Jobs::new(1),
        };
        viewer.understand(&Question::default())?;
        Ok(viewer)
    }

    /// Until it has read the whole trace.
    pub fn wait(&self) -> Result<(), Error> {
        while self.progress(&self.understand(&Question::default())?)?.is_some() {}
        Ok(())
    }

    fn understand<'a>(&self, question: &'a Question) -> Result<Asked<'a>, Error> {
        let pairs = question.pairs(&self.options.pair)?;
        let mut indexers = vec![self.indexer.clone()];
        for pairing in pairs.iter().map(Pair::pairing) {
            let start = || Indexer::start(&self.indexer.source, Some(&pairing), &self.options);
            indexers.push(self.pairings.get(&pairing, start)?);
        }
        Ok(Asked { question, pairs, indexers })
    }

    /// The share that is read, unless all of it is.
    fn progress(&self, asked: &Asked<'_>) -> Result<Option<f64>, Error> {
        for indexer in &asked.indexers {
            if !indexer.wait()? {
                return Ok(Some(self.share(indexer.bytes())));
            }
        }
        Ok(None)
    }

    /// `None` where there is no such route.
    pub fn answer(&self, route: &str, question: &Question) -> Result<Option<String>, Error> {
        let asked = self.understand(question)?;
        let is_filtered =
            !question.table_filter().is_empty() && ["events", "locate"].contains(&route);
        if (is_filtered || WAITING.contains(&route))
            && let Some(share) = self.progress(&asked)?
        {
            return Ok(Some(text(&json!({ "pending": share }))));
        }
        let indexer = &self.indexer;
        let source = &indexer.source;
        let time = &self.options.time;
        let range = question.range();
        Ok(Some(match route {
            "outline" => self.outline(&asked)?,
            "summary" => text(&summary::summary(&asked.indexers, time)?),
            "picture" => {
                text(&picture::picture(&asked.indexers, &question.view(), &question.rows, time)?)
            }
            "arrows" => self.arrows(&asked)?,
            "events" | "locate" => self.events(route, question)?,
            "event" => {
                let index = indexer.read();
                text(
                    &self
                        .table
                        .listing(source, &index, None)
                        .detail(question.id.unwrap_or(0), time)?,
                )
            }
            "plottable" => text(&plottable(source, &indexer.read())),
            "plot" => {
                let series = Series::parse(&question.field)?;
                let job = self.plots.get(&series, || Plot::prepare(source, &series))?;
                self.when_done(&job, |plot| {
                    Ok(text(&plot.draw(source, &indexer.read(), &question.view())?))
                })?
            }
            "latency" => self.when_done(&*self.latency(&asked)?, |own| Ok(text(&own.report)))?,
            "heat" => self.when_done(&*self.latency(&asked)?, |own| {
                Ok(text(&own.heat(question.group, time)?))
            })?,
            "flame" => self.flame(&asked)?,
            "slice" => self.slice(&asked)?,
            "rank" => {
                let (of, indexer) = asked.index()?;
                let place = question.label.unwrap_or(0);
                let job =
                    self.rankings.get(&(of, place), || Ok(Ranking::prepare(indexer, place)))?;
                self.when_done(&job, |ranking| Ok(text(&ranking.of(range.1.abs_diff(range.0)))))?
            }
            "thread" => text(&json!({
                "thread": thread::find(&indexer.read(), question.tid, question.host.as_deref(), range.0),
            })),
            "states" => {
                let own = asked.thread()?;
                self.value(
                    &*self
                        .states
                        .get(&(own, range), || Ok(thread::prepare(indexer, own, range)))?,
                )?
            }
            "search" => {
                let sought = &question.text;
                let job = self.searches.get(sought, || Ok(Search::prepare(indexer, sought)))?;
                let step = question.id.unwrap_or(0);
                self.when_done(&job, |search| {
                    Ok(text(&search.next(indexer, step, question.goes_back)))
                })?
            }
            "time" => {
                let times = typed::times(&question.text, asked.extent().0, &source.reader, time)?;
                text(&times.map(|time| time.to_string()))
            }
            "ros2" => {
                self.value(&*self.ros2.get(&range, || Ok(ros2::prepare(source, range, time)))?)?
            }
            "sched" => {
                self.value(&*self.sched.get(&range, || Ok(sched::prepare(indexer, range, time)))?)?
            }
            _ => return Ok(None),
        }))
    }

    fn outline(&self, asked: &Asked<'_>) -> Result<String, Error> {
        let is_under_way = self.indexer.is_under_way();
        let progress = if is_under_way {
            Some(self.share(self.indexer.bytes()))
        } else {
            self.progress(asked)?
        };
        // Two pairings can share an index, whose lock one thread must not take twice.
        let mut indexes = Vec::new();
        let mut places = Vec::new();
        for indexer in &asked.indexers {
            let known = indexes.iter().position(|(own, _)| Arc::ptr_eq(own, indexer));
            places.push(known.unwrap_or(indexes.len()));
            indexes.extend(known.is_none().then(|| (indexer.clone(), indexer.read())));
        }
        let pairs =
            Vec::from_iter(asked.pairs.iter().zip(places[1..].iter().map(|&at| &*indexes[at].1)));
        Ok(text(&outline::outline(
            &self.indexer.source,
            &indexes[0].1,
            &self.options,
            &pairs,
            progress,
        )))
    }

    fn arrows(&self, asked: &Asked<'_>) -> Result<String, Error> {
        let paired = asked.pairs.iter().zip(&asked.indexers[1..]);
        let across = paired.filter(|(pair, _)| pair.across_threads).map(|(_, indexer)| &**indexer);
        let indexers = Vec::from_iter(across.chain([&*self.indexer]));
        Ok(text(&arrows::arrows(&indexers, &asked.question.view(), asked.question.track)?))
    }

    fn events(&self, route: &str, question: &Question) -> Result<String, Error> {
        let source = &self.indexer.source;
        let answer = |found: Option<&Found>| {
            let index = self.indexer.read();
            let listing = self.table.listing(source, &index, found);
            Ok(text(&match route {
                "events" => listing.rows(question.first, question.count, &self.options.time)?,
                _ => listing.locate(question.id, question.range().0, question.click())?,
            }))
        };
        let filter = &question.table_filter();
        if filter.is_empty() {
            return answer(None);
        }
        let job = self.filters.get(filter, || Found::prepare(source, filter))?;
        self.when_done(&job, |found| answer(Some(found)))
    }

    fn latency(&self, asked: &Asked<'_>) -> Result<Arc<Job<Latency>>, Error> {
        let Question { kind, by, .. } = asked.question;
        let measure = match (asked.index()?.0, kind.strip_prefix("period:")) {
            (Some(pairing), _) => Measure::Pairs(pairing),
            (_, Some(event)) => Measure::Period(event.to_owned()),
            _ if kind == "syscalls" => Measure::Syscalls,
            _ => Measure::Calls { binaries: self.options.binaries.clone() },
        };
        let ranges = (asked.question.range(), asked.extent());
        let key = (ranges.0, format!("{measure:?} {by}"));
        let source = &self.indexer.source;
        self.latencies
            .get(&key, || Ok(latency::prepare(source, ranges, measure, by, &self.options.time)))
    }

    fn flame(&self, asked: &Asked<'_>) -> Result<String, Error> {
        let question = asked.question;
        let (of, indexer) = asked.index()?;
        let stacks = match &*question.kind {
            "samples" => Stacks::Samples,
            "waits" => Stacks::Waits,
            _ => Stacks::Calls,
        };
        let prepare = || Ok(flame::prepare(indexer, stacks, question.range(), question.run));
        self.value(&*self.flames.get(&(of, stacks, question.range(), question.run), prepare)?)
    }

    fn slice(&self, asked: &Asked<'_>) -> Result<String, Error> {
        let question = asked.question;
        let (of, indexer) = asked.index()?;
        let wanted = Wanted {
            thread: asked.thread()?,
            times: question.range(),
            is_slice: !question.kind.is_empty(),
            label: question.label,
        };
        let key = (of, wanted.clone());
        self.value(
            &*self
                .slices
                .get(&key, || Ok(explain::prepare(indexer, wanted, &self.options.time)))?,
        )
    }

    fn value(&self, job: &Job<Value>) -> Result<String, Error> {
        self.when_done(job, |value| Ok(text(value)))
    }

    fn when_done<T>(
        &self,
        job: &Job<T>,
        answer: impl FnOnce(&T) -> Result<String, Error>,
    ) -> Result<String, Error> {
        job.wait()?.map_or_else(|| Ok(text(&json!({ "pending": self.share(job.bytes()) }))), answer)
    }

    fn share(&self, bytes: u64) -> f64 {
        let all = self.indexer.source.reader.catalog().bytes();
        (bytes as f64 / all.max(1) as f64).min(1.0)
    }
}

fn text(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("its keys are strings")
}
