//! Polls the feeds, and says how far each round may go.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::disk::Disk;
use super::feed::Feed;
use super::relay::Relay;
use super::rounds::Rounds;
use crate::cast::Cast;
use crate::discover::is_relay;
use crate::error::Error;
use crate::item::Item;
use crate::reader::Reader;

const NAP: Duration = Duration::from_millis(10);
/// With very many files, polling takes at most one part in so many of the time.
const IDLE_SHARE: u32 = 10;

pub struct Follower {
    /// Those that are not over.
    feeds: Vec<Box<dyn Feed>>,
    rounds: Rounds,
    next_poll: Instant,
    /// A round may go up to this time.
    until: i64,
    complete_until: Option<i64>,
}

impl Follower {
    /// Each of `sources` is a folder, which need not exist yet, or a relay's address.
    pub fn open(sources: &[PathBuf], casts: Vec<Cast>) -> Result<Self, Error> {
        // Each file stays open, so that rotation cannot take it away.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let feed = |source: &PathBuf| -> Result<Box<dyn Feed>, Error> {
            Ok(if is_relay(source) {
                Box::new(Relay::new(source)?)
            } else {
                Box::new(Disk::new(source.clone()))
            })
        };
        let feeds = sources.iter().map(feed).collect::<Result<_, _>>()?;
        Ok(Self {
            feeds,
            rounds: Rounds::new(casts),
            next_poll: Instant::now(),
            until: i64::MIN,
            complete_until: None,
        })
    }

    /// Waits for a few milliseconds, unless there is a backlog, and takes in what is new.
    pub fn poll(&mut self) -> Result<(), Error> {
        std::thread::sleep(self.next_poll.saturating_duration_since(Instant::now()));
        let start = Instant::now();
        let mut bound = i64::MAX;
        let mut open = Vec::new();
        for mut feed in std::mem::take(&mut self.feeds) {
            let progress = feed.poll(&mut self.rounds)?;
            bound = bound.min(progress.bound);
            self.complete_until = self.complete_until.max(progress.complete_until);
            open.extend((!progress.is_over).then_some(feed));
        }
        self.feeds = open;
        self.until = if self.is_over() { i64::MAX } else { bound.min(self.rounds.bound()) };
        self.next_poll = if self.is_behind() && self.has_news() {
            start
        } else {
            start + NAP.max(IDLE_SHARE * start.elapsed().min(10 * NAP))
        };
        Ok(())
    }

    /// Whether the recording has ended, so that the next round is the last.
    pub fn is_over(&self) -> bool {
        self.feeds.is_empty()
    }

    /// Whether the files have more than has been taken in.
    pub fn is_behind(&self) -> bool {
        self.rounds.is_behind()
    }

    /// Whether the next round would have anything new.
    pub fn has_news(&self) -> bool {
        self.has_trace() && self.rounds.has_news(self.until)
    }

    pub fn has_trace(&self) -> bool {
        !self.rounds.traces.is_empty()
    }

    /// The warnings that no reader has carried, since there is no trace yet.
    pub fn take_notes(&mut self) -> Vec<Item> {
        if self.has_trace() { Vec::new() } else { std::mem::take(&mut self.rounds.notes) }
    }

    /// How far the recording is known to have got, with or without events.
    pub fn time_ns(&self) -> Option<i64> {
        let known = self.rounds.known_until().max(self.complete_until.unwrap_or(i64::MIN));
        Some(known.min(self.until)).filter(|&time| time > i64::MIN)
    }

    /// The events that are new. Each loss comes in one round.
    pub fn round(&mut self) -> Reader {
        self.rounds.next(self.until)
    }

    /// In place of rounds: all events so far from `begin_ns` on. Earlier ones are forgotten.
    pub fn history(&mut self, begin_ns: i64) -> Reader {
        let reader = self.rounds.history(self.until).within((begin_ns, i64::MAX));
        self.rounds.forget_before(begin_ns);
        reader
    }
}
