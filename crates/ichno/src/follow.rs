//! `--follow`: applies the selection to each round of a growing trace.

use ichno_stream::{Follower, Reader};

use crate::repairs::Repairs;
use crate::report::{Failure, Notes};
use crate::select::Selection;

pub struct Followed {
    selection: Selection,
    follower: Follower,
    offset_ns: i128,
    cycles: bool,
    /// It is read when there is a trace, which gives a time of day its date.
    range: Option<[Option<i64>; 2]>,
}

impl Followed {
    /// `cycles` is as for [`Selection::open`].
    pub fn open(selection: &Selection, cycles: bool) -> Result<Self, Failure> {
        if selection.repairs != Repairs::default() || selection.stream_intersection {
            let options =
                "--sync, --trace-offset, --time-field, --resync and --stream-intersection";
            return Err(Failure::Usage(format!(
                "{options} need the whole trace, and cannot follow one"
            )));
        }
        selection.condition.as_deref().map(ichno_script::filter::Live::new).transpose()?;
        Ok(Self {
            selection: selection.clone(),
            follower: Follower::open(&selection.traces, selection.cast.clone())?,
            offset_ns: selection.offset_ns(),
            cycles,
            range: None,
        })
    }

    /// Waits for a few milliseconds. Returns whether there is something new to read.
    pub fn poll(&mut self, notes: &mut Notes) -> Result<bool, Failure> {
        self.follower.poll()?;
        for note in self.follower.take_notes().iter() {
            notes.report(note);
        }
        Ok(self.follower.has_news())
    }

    /// Whether nothing will come after what the last poll has found.
    pub fn is_over(&self) -> bool {
        let end = self.range.and_then(|[_, end]| end);
        self.follower.is_over()
            || ichno_session::is_interrupted()
            || self.time_ns().is_some_and(|now| Some(now) == end)
    }

    pub fn is_behind(&self) -> bool {
        self.follower.is_behind()
    }

    /// How far the recording is known to have got, within the selection.
    pub fn time_ns(&self) -> Option<i64> {
        let now = i64::try_from(i128::from(self.follower.time_ns()?) + self.offset_ns).ok()?;
        Some(now.min(self.range.and_then(|[_, end]| end).unwrap_or(i64::MAX)))
    }

    /// The events that are new.
    pub fn round(&mut self) -> Result<Reader, Failure> {
        let reader = self.follower.round();
        self.select(reader)
    }

    /// In place of rounds: all the events from `begin_ns` on.
    pub fn history(&mut self, begin_ns: i64) -> Result<Reader, Failure> {
        let unshifted =
            (i128::from(begin_ns) - self.offset_ns).clamp(i64::MIN.into(), i64::MAX.into());
        let reader = self.follower.history(unshifted as i64);
        self.select(reader)
    }

    fn select(&mut self, reader: Reader) -> Result<Reader, Failure> {
        let reader = self.selection.narrow(reader.shifted(self.offset_ns))?;
        let [begin, end] = match self.range {
            Some(range) => range,
            None => *self.range.insert(self.selection.range(&reader, self.cycles)?),
        };
        Ok(reader.within((begin.unwrap_or(i64::MIN), end.unwrap_or(i64::MAX))))
    }
}
