//! Finds the occurrences that a flight recorder takes snapshots of, in the packets that it makes.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ichno_ctf::model::Scope;
use ichno_model::{Continuation, Facts, Frame, Observer, Options, Pairing, Seen, Slice, SliceKind};
use ichno_script::filter::Live;
use ichno_session::trace::{Packets, Triggers};
use ichno_stream::{Item, Reader, Rounds, Warning};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::Error;

const MOST_THREADS: usize = 1024;
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
const OVERLAP: Duration = Duration::from_secs(60);

type Times = RangeInclusive<i64>;
type TriggerInTrace = (Kind, PathBuf);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Occasions {
    /// An expression, as for `--where`.
    pub when: Option<String>,
    pub slow: Vec<Slow>,
    /// The events between which the time is taken, in place of spans and calls.
    pub pair: Option<(String, String)>,
    pub matching: Vec<String>,
    pub across_threads: bool,
    pub before: Duration,
    pub after: Duration,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slow {
    /// Of the names of spans, functions and system calls. Without it, system calls do not count.
    pub glob: Option<String>,
    pub longest: Duration,
}

/// For each of a recording's traces, and each kind of trigger: why it could not fire there, if so.
#[derive(Clone, Default)]
pub struct Complaints(Rc<RefCell<BTreeMap<TriggerInTrace, Option<Complaint>>>>);

#[derive(Clone, Debug, thiserror::Error)]
enum Complaint {
    #[error(transparent)]
    Reading(#[from] ichno_stream::Error),
    #[error(transparent)]
    Model(#[from] ichno_model::Error),
    #[error(transparent)]
    Selection(#[from] ichno_script::SelectionError),
    #[error("{0}")]
    Warning(Warning),
    #[error("no span, call or pair was recorded, so none could be slow")]
    NoSlices,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    When,
    Slow,
}

impl Complaints {
    /// Of the triggers that could fire in none of the traces.
    pub fn all(&self) -> Vec<String> {
        let known = self.0.borrow();
        let of_kind = |wanted| {
            let of_traces = known.iter().filter(|((kind, _), _)| *kind == wanted);
            of_traces.map(|(_, complaint)| complaint.clone()).collect::<Option<Vec<_>>>()?.pop()
        };
        [Kind::When, Kind::Slow]
            .into_iter()
            .filter_map(of_kind)
            .map(|complaint| complaint.to_string())
            .collect()
    }
}

#[derive(Default)]
struct Watched {
    rounds: Rounds,
    /// A model remembers every thread and loss, so a new one takes over now and then. The last one stays
    /// for a while, to see the ends of the calls that it has seen begin.
    newest: Model,
    last: Option<Model>,
}

struct Model {
    continuation: Continuation<()>,
    start: Instant,
    threads: usize,
}

impl Default for Model {
    fn default() -> Self {
        Self { continuation: Continuation::default(), start: Instant::now(), threads: 0 }
    }
}

impl Watched {
    /// `longest` is the greatest of the limits.
    fn models(&mut self, longest: Duration) -> impl Iterator<Item = &mut Model> {
        let age = self.newest.start.elapsed();
        self.last.take_if(|_| age > OVERLAP.saturating_add(longest));
        if self.last.is_none() && (self.newest.threads > MOST_THREADS || age > LONGEST_LIFE) {
            self.last = Some(std::mem::take(&mut self.newest));
        }
        self.last.iter_mut().chain([&mut self.newest])
    }
}

impl Occasions {
    pub(crate) fn triggers(&self, complaints: &Complaints) -> Result<Triggers, Error> {
        self.when.as_deref().map(Live::new).transpose()?;
        let occasions = self.clone();
        let complaints = complaints.clone();
        let mut traces = HashMap::<PathBuf, Watched>::new();
        let watcher = move |packets: &Packets| {
            let watched = traces.entry(packets.folder.clone()).or_default();
            let round = watched
                .rounds
                .take(&packets.folder, &packets.metadata, &packets.files)
                .map_err(Complaint::from);
            let mut found = Vec::new();
            let note = |kind, outcome: Result<(), Complaint>| {
                complaints.0.borrow_mut().insert((kind, packets.folder.clone()), outcome.err());
            };
            if let Some(text) = &occasions.when {
                note(
                    Kind::When,
                    round.clone().and_then(|round| find_events(round, text, &mut found)),
                );
            }
            if !occasions.slow.is_empty() {
                note(
                    Kind::Slow,
                    round.and_then(|round| occasions.find_slow(&round, watched, &mut found)),
                );
            }
            found
        };
        Ok(Triggers {
            watcher: Box::new(watcher),
            before: self.before,
            after: self.after,
            limit: self.limit,
        })
    }

    fn find_slow(
        &self,
        round: &Reader,
        watched: &mut Watched,
        found: &mut Vec<Times>,
    ) -> Result<(), Complaint> {
        let longest = self.slow.iter().map(|slow| slow.longest).max().unwrap_or_default();
        let mut slow = Vec::new();
        for model in watched.models(longest) {
            let mut own = Vec::new();
            self.run_model(round, model, &mut own)?;
            // The older model has found all that the newer one can.
            slow = std::cmp::max_by_key(slow, own, Vec::len);
        }
        found.append(&mut slow);
        Ok(())
    }

    fn run_model(
        &self,
        round: &Reader,
        Model { continuation, threads, .. }: &mut Model,
        found: &mut Vec<Times>,
    ) -> Result<(), Complaint> {
        let mut survey = continuation.survey(round)?;
        *threads = survey.entities.threads.len();
        if let Some((from, to)) = self.pair.clone() {
            let pairing = Pairing {
                from,
                to,
                matching: self.matching.clone(),
                across_threads: self.across_threads,
                fan_out: false,
            };
            survey.pair(&pairing)?;
        }
        let has_globs = self.slow.iter().any(|slow| slow.glob.is_some());
        let is_wanted = |class: usize| {
            let meaning = &survey.meanings[class];
            if self.pair.is_some() {
                meaning.is_pair_end()
            } else {
                meaning.call_kind().is_some_and(|kind| has_globs || kind != SliceKind::Syscall)
            }
        };
        if !(0..survey.meanings.len()).any(is_wanted) {
            return Err(Complaint::NoSlices);
        }
        let limits =
            self.slow.iter().map(|slow| (slow.glob.as_deref().map(WildMatch::new), slow.longest));
        let mut observer = SlowSlices { limits: limits.collect(), found };
        let options = Options { keeps_threads: false, pairs_calls: self.pair.is_none() };
        let _ = continuation.run(
            &survey,
            options,
            is_wanted,
            |_| Scope::PacketContext,
            |_, _| (),
            &mut observer,
            &mut drop,
        );
        Ok(())
    }
}

fn find_events(round: Reader, text: &str, found: &mut Vec<Times>) -> Result<(), Complaint> {
    let mut outcome = Ok(());
    for item in ichno_script::select(round, text)?.items() {
        match item {
            Item::Event(event) => found.extend(event.time_ns().map(|time| time..=time)),
            Item::Warning(warning) => outcome = Err(Complaint::Warning(warning)),
            _ => {}
        }
    }
    outcome
}

struct SlowSlices<'a> {
    limits: Vec<(Option<WildMatch>, Duration)>,
    found: &'a mut Vec<Times>,
}

impl Observer for SlowSlices<'_> {
    type Taken = ();
    type Open = ();

    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        _: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        facts: &Facts,
    ) {
        let &Frame { kind, label, begin, .. } = slice.open;
        let length = Duration::from_nanos(slice.end.saturating_sub(begin).max(0) as u64);
        let is_meant = |glob: &Option<WildMatch>| match glob {
            Some(glob) if kind != SliceKind::Pair => {
                glob.matches(&facts.entities.labels[label as usize])
            }
            _ => kind != SliceKind::Syscall,
        };
        // Lost events can join the beginning of one call to the end of another.
        if self.limits.iter().any(|(glob, longest)| length > *longest && is_meant(glob))
            && slice.is_timed()
        {
            self.found.push(begin..=slice.end);
        }
    }
}
