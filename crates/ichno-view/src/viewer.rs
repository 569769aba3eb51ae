//! The page's questions, and what is kept between them.

use std::sync::Arc;

use ichno_analysis::latency::Measure;
use ichno_stream::{Notes, Reader};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cache::{Cache, Job, Jobs};
use crate::error::Error;
use crate::index::Indexer;
use crate::options::{Options, Pair};
use crate::plot::{Plot, Series};
use crate::scan::Source;
use crate::table::{Found, Sieve, Table};
use crate::viewport::View;
use crate::{flame, latency, outline, picture};

/// A question has those that its route needs. Times are in nanoseconds, and both ends are included.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    /// Absent for the command line's pair, and empty for none.
    from: Option<String>,
    to: String,
    matching: String,
    begin: Option<i64>,
    end: Option<i64>,
    width: u16,
    rows: String,
    event: String,
    #[serde(rename = "where")]
    condition: String,
    first: u64,
    count: u8,
    thread: Option<u32>,
    id: Option<u64>,
    field: String,
    measure: String,
    by: String,
}

type Range = (i64, i64);

pub struct Viewer {
    source: Arc<Source>,
    options: Options,
    indexes: Cache<Option<Pair>, Indexer>,
    table: Table,
    filters: Jobs<Sieve, Found>,
    plots: Jobs<Series, Plot>,
    latencies: Jobs<(Range, String), Value>,
    flames: Jobs<(Range, Option<Pair>), Value>,
}

impl Viewer {
    pub fn new(reader: &Reader, options: Options, notes: Notes<'_>) -> Result<Self, Error> {
        let viewer = Self {
            source: Source::new(reader, &options.binaries, notes)?.into(),
            options,
            indexes: Cache::new(2),
            table: Table::default(),
            filters: Jobs::new(2),
            plots: Jobs::new(8),
            latencies: Jobs::new(2),
            flames: Jobs::new(2),
        };
        viewer.indexer(&viewer.options.pair)?;
        Ok(viewer)
    }

    /// Until it has read the whole trace.
    pub fn wait(&self) -> Result<(), Error> {
        let indexer = self.indexer(&self.options.pair)?;
        while !indexer.wait()? {}
        Ok(())
    }

    fn indexer(&self, pair: &Option<Pair>) -> Result<Arc<Indexer>, Error> {
        self.indexes.get(pair, || Indexer::start(&self.source, pair.as_ref()))
    }

    /// `None` where there is no such route.
    pub fn answer(&self, route: &str, question: &Question) -> Result<Option<String>, Error> {
        let Question { to, matching, event, condition, .. } = question;
        let sieve = &Sieve { event: event.clone(), condition: condition.clone() };
        let pair = match question.from.clone() {
            None => self.options.pair.clone(),
            Some(from) if from.is_empty() => None,
            Some(from) => Some(Pair { from, to: to.clone(), matching: matching.clone() }),
        };
        let indexer = self.indexer(&pair)?;
        let source = &self.source;
        let range = (question.begin.unwrap_or(i64::MIN), question.end.unwrap_or(i64::MAX));
        let view = View::new(range, question.width);
        // These go by the index's segments, and so wait for all of them.
        let waits =
            route == "flame" || (!sieve.is_empty() && ["events", "locate"].contains(&route));
        if waits && !indexer.wait()? {
            return Ok(Some(self.progress(indexer.bytes())));
        }
        let time = &self.options.time;
        Ok(Some(match route {
            "outline" => {
                let progress = (!indexer.wait()?).then(|| self.share(indexer.bytes()));
                text(&outline::outline(source, &indexer.read(), &self.options, &pair, progress))
            }
            "picture" => text(&picture::picture(source, &indexer, &view, &question.rows, time)?),
            "events" | "locate" => {
                let answer = |found: Option<&Found>| {
                    let index = indexer.read();
                    let listing = self.table.listing(source, &index, found);
                    Ok(text(&match route {
                        "events" => listing.rows(question.first, question.count, time)?,
                        _ => listing.locate(question.id, range.0, question.thread)?,
                    }))
                };
                if sieve.is_empty() {
                    answer(None)?
                } else {
                    let job = self.filters.get(sieve, || Found::prepare(source, sieve))?;
                    self.when_done(&job, |found| answer(Some(found)))?
                }
            }
            "event" => {
                let index = indexer.read();
                let listing = self.table.listing(source, &index, None);
                text(&listing.detail(question.id.unwrap_or(0), time)?)
            }
            "plot" => {
                let series = Series::parse(&question.field)?;
                let job = self.plots.get(&series, || Plot::prepare(source, &series))?;
                self.when_done(&job, |plot| {
                    Ok(text(&plot.draw(source, &indexer.read(), &view)?))
                })?
            }
            "latency" => {
                let measure = match (question.measure.split_once(':'), &*question.measure, &pair) {
                    (Some(("period", event)), ..) => Measure::Period(event.to_owned()),
                    (_, "syscalls", _) => Measure::Syscalls,
                    (_, "pair", Some(pair)) => Measure::Pairs(pair.pairing()),
                    _ => Measure::Calls { binaries: self.options.binaries.clone() },
                };
                let key = (range, format!("{measure:?} {}", question.by));
                let prepare = || Ok(latency::prepare(source, range, measure, &question.by, time));
                self.when_done(&*self.latencies.get(&key, prepare)?, |report| Ok(text(report)))?
            }
            "flame" => {
                let prepare = || Ok(flame::prepare(source, &indexer, range));
                self.when_done(&*self.flames.get(&(range, pair), prepare)?, |tree| Ok(text(tree)))?
            }
            _ => return Ok(None),
        }))
    }

    fn when_done<T>(
        &self,
        job: &Job<T>,
        answer: impl FnOnce(&T) -> Result<String, Error>,
    ) -> Result<String, Error> {
        job.wait()?.map_or_else(|| Ok(self.progress(job.bytes())), answer)
    }

    fn share(&self, bytes: u64) -> f64 {
        let all: u64 = self.source.reader.catalog().streams.iter().map(|s| s.bytes()).sum();
        (bytes as f64 / all.max(1) as f64).min(1.0)
    }

    fn progress(&self, bytes: u64) -> String {
        text(&json!({ "pending": self.share(bytes) }))
    }
}

fn text(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("its keys are strings")
}
