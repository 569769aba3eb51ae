//! Runs a script over a recorded trace, whose events stand for hits.

mod binder;
mod kernel;
mod player;
mod syscalls;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use binder::Binder;
pub(crate) use binder::event_names;
use ichno_ctf::decode::View;
use ichno_ctf::model::Scope;
use ichno_model::{Continuation, Meaning, Options, Survey};
use ichno_script::{Diagnostic, Engine, Literal, Miss, Program, ScriptError};
use ichno_stream::{Decoded, Item, Notes, Reader};
use player::{Extracted, Player, Surroundings};

use crate::fields::Path;
use crate::{Caveats, Console};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Model(#[from] ichno_model::Error),
    #[error(transparent)]
    Script(#[from] ScriptError),
}

/// It takes a whole trace, or each round of a growing one.
pub struct Replay<'a> {
    player: Player<'a>,
    continuation: Continuation<u64>,
    /// The numbers of classes and of labels for which the handlers are armed.
    bound: Option<(usize, usize)>,
    /// The handlers of `begin`, of timers and the like.
    own: BTreeSet<usize>,
    /// By handler: why it has found nothing in a growing trace so far.
    absences: BTreeMap<usize, Diagnostic>,
    has_begun: bool,
}

impl<'a> Replay<'a> {
    pub fn new(program: &'a Program, console: &'a mut dyn Console) -> Self {
        let player = Player {
            engine: Engine::new(program),
            program,
            console,
            binding: Arc::default(),
            call: None,
            time: 0,
        };
        Self {
            player,
            continuation: Continuation::default(),
            bound: None,
            own: BTreeSet::new(),
            absences: BTreeMap::new(),
            has_begun: false,
        }
    }

    /// Whether the script has called `exit`, or has failed.
    pub fn is_over(&self) -> bool {
        self.player.engine.is_over()
    }

    /// The classes of a later round get places of their own, and the earlier ones are never hit again.
    fn bind(&mut self, survey: &Survey) -> Result<(), Diagnostic> {
        let Player { engine, program, binding, .. } = &mut self.player;
        let mut binder = Binder::new(survey, binding.end_of_places());
        program.attach(&mut |handler| {
            if self.own.contains(&handler) || engine.arm_own(handler, None)? {
                self.own.insert(handler);
                return Ok(());
            }
            match binder.attach(program, engine, handler) {
                Err(Miss::Absent(absence)) if survey.reader().is_growing() => {
                    drop(self.absences.insert(handler, absence))
                }
                Ok(()) => drop(self.absences.remove(&handler)),
                miss => return miss,
            }
            Ok(())
        })?;
        *binding = binder.finish().into();
        Ok(())
    }

    fn begin(&mut self, time: i64) {
        let Player { engine, program, console, .. } = &mut self.player;
        if !std::mem::replace(&mut self.has_begun, true) {
            engine.begin(time, 0, 0, &mut Surroundings::new(program, *console));
            self.player.time = time;
        }
    }

    pub fn play(&mut self, reader: &Reader, notes: Notes<'_>) -> Result<(), ReplayError> {
        let program = self.player.program;
        let mut survey = self.continuation.survey(reader)?;
        if survey
            .meanings
            .iter()
            .any(|meaning| meaning.callees().is_some_and(|callees| callees.1.is_none()))
        {
            survey.name_functions(&named_files(program), notes)?;
        }
        let counts = (survey.meanings.len(), survey.entities.labels.len());
        if self.bound.replace(counts) != Some(counts) {
            self.bind(&survey).map_err(|error| program.source.error(error))?;
        }
        if !self.has_begun {
            let first = reader.items().find_map(|item| {
                if let Item::Event(event) = item { event.time_ns() } else { None }
            });
            if let Some(time) = first.or((!reader.is_growing()).then_some(0)) {
                self.begin(time);
            }
        }
        if !self.is_over() {
            if let Some(warning) = survey.separate_runs() {
                notes(warning);
            }
            self.run(&survey, notes);
        }
        Ok(())
    }

    fn run(&mut self, survey: &Survey, notes: Notes<'_>) {
        let binding = self.player.binding.clone();
        let needs_details = self.player.program.needs().details;
        let details = |meaning: &Meaning| {
            [meaning.cpu(), meaning.thread_name()].map(|place| place.filter(|_| needs_details))
        };
        let details: Vec<_> = survey.meanings.iter().map(details).collect();
        let paths = &binding.paths[..];
        let details = &details[..];
        let extract = move |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
            let [cpu, name] = details[event.class_number()].map(|place| Some(event.get(place?)));
            let name = name.and_then(|name| {
                let View::Text(text) = name.view() else { return None };
                bytes.extend_from_slice(&text);
                Some(bytes.len() - text.len()..bytes.len())
            });
            let paths = &paths[event.class_number()];
            Extracted {
                cpu: cpu.and_then(|cpu| cpu.word()).map(|cpu| cpu as u32),
                name,
                values: (!paths.is_empty())
                    .then(|| paths.iter().map(|path| path.read(event)).collect()),
            }
        };
        let depth = |class: usize| {
            let details = details[class].iter().flatten().map(|place| place.scope());
            paths[class]
                .iter()
                .map(Path::scope)
                .chain(details)
                .max()
                .unwrap_or(Scope::PacketContext)
        };
        // A timer runs to the trace's last event, whatever that is.
        let sees_all = self.player.engine.has_timers();
        let wants = |class: usize| sees_all || binding.is_wanted[class];
        // The engine itself pairs the calls whose events name their frames, as it does when live.
        let pairs_calls = binding
            .calls
            .keys()
            .any(|(class, _)| !survey.meanings[*class as usize].is_probed_call());
        let options = Options { keeps_threads: false, pairs_calls };
        if survey.reader().is_growing() {
            let _ = self.continuation.run(
                survey,
                options,
                wants,
                depth,
                extract,
                &mut self.player,
                notes,
            );
        } else {
            survey.run(options, wants, depth, extract, &mut self.player, notes);
        }
    }

    /// Runs the timers up to the time that a growing trace has reached, and writes what has been printed.
    pub fn advance(&mut self, time: Option<i64>) {
        let Player { engine, program, console, time: reached, .. } = &mut self.player;
        let mut host = Surroundings::new(program, *console);
        if let Some(time) = time.filter(|_| self.has_begun) {
            engine.advance(time, &mut host);
            *reached = time.max(*reached);
        }
        engine.flush(&mut host);
    }

    pub fn finish(mut self) -> Result<Caveats, ReplayError> {
        self.begin(0);
        let Player { engine, program, console, time, .. } = self.player;
        for absence in self.absences.values() {
            console.warn(&program.source.render(absence));
        }
        let unmatched = engine
            .end(time, &mut Surroundings::new(program, console))
            .map_err(|error| program.source.error(error))?;
        Ok(Caveats { unmatched, ..Caveats::default() })
    }
}

/// Those that the script's probe points name and that are here, to give addresses their names.
fn named_files(program: &Program) -> Vec<PathBuf> {
    let components = program
        .points()
        .flat_map(|point| &point.components)
        .filter(|component| ["process", "library"].contains(&&*component.name));
    let paths = components.filter_map(|component| {
        if let Some(Literal::Text(path)) = &component.argument {
            Some(String::from_utf8_lossy(path).into_owned().into())
        } else {
            None
        }
    });
    paths.filter(|path: &PathBuf| path.is_file()).collect::<BTreeSet<_>>().into_iter().collect()
}
