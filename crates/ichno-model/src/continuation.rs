//! Runs one model over the rounds of a growing trace, so that what begins in one can end in a later one.

use std::ops::ControlFlow;

use ichno_ctf::model::Scope;
use ichno_stream::{Decoded, Notes, Reader};

use crate::error::Error;
use crate::model::{Model, Options, Paused};
use crate::observer::Observer;
use crate::survey::Survey;

/// `T` is what the observer keeps with each open slice. Threads, labels and runs keep their numbers from round
/// to round, but event classes do not.
#[derive(Default)]
pub struct Continuation<T: 'static>(Option<(Paused<T>, Survey)>);

impl<T: Clone> Continuation<T> {
    pub fn survey(&self, round: &Reader) -> Result<Survey, Error> {
        Survey::after(
            round,
            self.0.as_ref().map(|(paused, survey)| ((*paused.facts.entities).clone(), survey)),
        )
    }

    /// As [`Survey::run`], for the survey that [`survey`](Self::survey) has last made.
    #[expect(clippy::too_many_arguments, reason = "they are those of a run")]
    pub fn run<O: Observer<Open = T>>(
        &mut self,
        survey: &Survey,
        options: Options,
        wants: impl Fn(usize) -> bool,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> O::Taken + Sync,
        observer: &mut O,
        notes: Notes<'_>,
    ) -> ControlFlow<()> {
        let paused = self.0.take().map(|(paused, _)| paused);
        let mut model = Model::go_on(survey, options, survey.stream_facts(&wants), paused);
        let outcome = model.read(wants, depth, take, observer, notes);
        self.0 = Some((model.pause(), survey.clone()));
        outcome
    }
}
