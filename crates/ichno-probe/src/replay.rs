//! Runs a script over a recorded trace, whose events stand for hits.

use std::cell::RefCell;
use std::path::PathBuf;

use foldhash::HashMap;
use ichno_capture::{ProbeIdentity, ProbeKind};
use ichno_ctf::decode::View;
use ichno_ctf::model::{EventRecordClass, Scope};
use ichno_model::{
    Act, Doubt, Facts, Frame, Losses, Meaning, Observer, Options, Seen, Slice, SliceKind, Survey,
    Topic,
};
use ichno_script::{Diagnostic, Engine, Host, Literal, Miss, Moment, Names, Program, Value};
use ichno_stream::{Decoded, Item, Notes, Reader, Trace, nearest};
use ichno_symbols::Pattern;
use ichno_symbols::dwarf::Line;
use wildmatch::WildMatch;

use crate::fields::{Fields, Path};
use crate::point::{Code, Kind, Selector, Wanted};
use crate::saved::SavedProbe;
use crate::sites::mark_pattern;
use crate::{Caveats, Console};

/// The engine's places are the classes by number, and then these pairs of a class and a function.
type Places = HashMap<(u32, u32), usize>;

struct Binder<'a> {
    classes: Vec<(&'a Trace, &'a EventRecordClass)>,
    /// By class, for those that hold a probe's hits.
    saved: Vec<Option<SavedProbe<'a>>>,
    survey: &'a Survey,
    paths: Vec<RefCell<Vec<Path>>>,
    is_wanted: Vec<bool>,
    places: Places,
}

impl<'a> Binder<'a> {
    fn fields(&self, class: usize) -> Fields<'_> {
        Fields {
            trace: self.classes[class].0,
            class: self.classes[class].1,
            paths: &self.paths[class],
            saved: self.saved[class].as_ref(),
            is_event: false,
            entry: None,
        }
    }

    fn identity(&self, class: usize) -> Option<&ProbeIdentity> {
        self.saved[class].as_ref().map(|saved| &saved.identity)
    }

    /// What `pp()` gives at a call of `function`, or at its return.
    fn call_point(&self, class: usize, function: &str, kind: Kind) -> String {
        match self.identity(class) {
            Some(identity) if matches!(identity.kind, ProbeKind::Call | ProbeKind::Return) => {
                identity.probe_point(identity.function.as_deref().unwrap_or(function))
            }
            _ if kind == Kind::Return => format!("process.function({function:?}).return"),
            _ => format!("process.function({function:?}).call"),
        }
    }

    fn place(&mut self, class: usize, label: u32) -> usize {
        let next = self.classes.len() + self.places.len();
        self.is_wanted[class] = true;
        *self.places.entry((class as u32, label)).or_insert(next)
    }

    /// Each class that enters or leaves calls, with each function that it can name.
    fn ends(&self, is_entry: bool) -> Vec<(usize, u32)> {
        let callees = self
            .survey
            .meanings
            .iter()
            .enumerate()
            .filter_map(|(class, meaning)| Some((class, meaning.callees()?)));
        let mut all = Vec::new();
        for (class, (_, labels)) in callees.filter(|(_, callees)| callees.0 == is_entry) {
            let labels: Vec<_> =
                labels.map_or_else(|| Vec::from_iter(self.survey.named_functions()), Vec::from);
            all.extend(labels.into_iter().map(|label| (class, label)));
        }
        all.sort_unstable();
        all.dedup();
        all
    }

    fn attach(
        &mut self,
        program: &Program,
        engine: &mut Engine<'_>,
        handler: usize,
    ) -> Result<(), Miss> {
        let point = program.point(handler);
        let absent = |message: String| Miss::Absent(point.span.says(message));
        let wanted = Wanted::new(point)?;
        let mut found = 0;
        for (class, (_, description)) in self.classes.clone().into_iter().enumerate() {
            let names = match &wanted {
                Wanted::Event(glob) => WildMatch::new(glob)
                    .matches(description.name())
                    .then(|| event_names(description.name())),
                Wanted::Code(code) => self.identity(class).and_then(|own| saved_hit(own, code)),
            };
            if let Some(names) = names {
                self.is_wanted[class] = true;
                found += 1;
                let is_event = matches!(wanted, Wanted::Event(_));
                let mut target = Fields { is_event, ..self.fields(class) };
                engine.arm(handler, class, names, &mut target, None)?;
            }
        }
        let (asked, known): (_, Vec<_>) = match &wanted {
            Wanted::Event(glob) => {
                (glob.clone(), self.classes.iter().map(|(_, class)| class.name()).collect())
            }
            Wanted::Code(code) if code.kind == Kind::Mark => {
                let identities = (0..self.classes.len()).filter_map(|class| self.identity(class));
                let marks = identities.filter(|identity| identity.kind == ProbeKind::Mark);
                (code.text.clone(), marks.filter_map(|mark| mark.function.as_deref()).collect())
            }
            Wanted::Code(code) => {
                let selector = Selector::new(&code.text).map_err(absent)?;
                found += self.attach_calls(engine, handler, code.kind, &selector)?;
                (
                    selector.name,
                    self.survey.entities.labels[1..].iter().map(|label| &**label).collect(),
                )
            }
        };
        let what = if matches!(wanted, Wanted::Event(_)) {
            "no event"
        } else {
            "nothing that is recorded"
        };
        (found > 0).then_some(()).ok_or_else(|| {
            absent(format!("{what} in the trace matches `{asked}`{}", nearest(&asked, &known)))
        })
    }

    fn attach_calls(
        &mut self,
        engine: &mut Engine<'_>,
        handler: usize,
        kind: Kind,
        selector: &Selector,
    ) -> Result<usize, Miss> {
        let labels = &self.survey.entities.labels;
        let mut entries = HashMap::<_, Vec<_>>::default();
        let mut ends = self.ends(kind != Kind::Return);
        ends.retain(|&(_, label)| {
            matches!(kind, Kind::Function | Kind::Call | Kind::Return)
                && selector.pattern.matches(&labels[label as usize])
        });
        if kind == Kind::Return {
            for (class, label) in self.ends(true) {
                entries.entry(label).or_default().push(class);
            }
        }
        for &(class, label) in &ends {
            let function = labels[label as usize].clone();
            let place = self.place(class, label);
            let point = self.call_point(class, &function, kind);
            let entries = entries.get(&label).map_or(&[][..], Vec::as_slice);
            // A saved return may come without its entry, which nothing then needed.
            let first = entries.first().copied().unwrap_or(class);
            let mut target = Fields {
                entry: (kind == Kind::Return).then(|| self.fields(first).into()),
                ..self.fields(class)
            };
            let mut entry = self.fields(first);
            let entry = (kind == Kind::Return).then_some((label as usize, &mut entry as _));
            let opener =
                engine.arm(handler, place, Names { point, function }, &mut target, entry)?;
            for &class in entries {
                let place = self.place(class, label);
                opener.iter().try_for_each(|opener| {
                    engine.arm_entry(opener, place, &mut self.fields(class))
                })?;
            }
        }
        Ok(ends.len())
    }
}

pub(crate) fn event_names(name: &str) -> Names {
    Names { point: format!("event({name:?})"), function: name.to_owned() }
}

/// The names of a saved statement, inlined copy or mark, if `code` asks for it.
fn saved_hit(identity: &ProbeIdentity, code: &Code) -> Option<Names> {
    let function = identity.function.as_deref()?;
    let is_it = match (code.kind, identity.kind) {
        (Kind::Mark, ProbeKind::Mark) => {
            // Format 1 does not say who provides a mark, so there any provider matches.
            let providers = code.provider.as_ref().zip(identity.provider.as_ref());
            mark_pattern(code).matches(function)
                && providers.is_none_or(|(asked, own)| Pattern::new([asked]).matches(own))
        }
        (Kind::Statement, ProbeKind::Statement)
        | (Kind::Function | Kind::Inline, ProbeKind::Inline) => {
            let selector = Selector::new(&code.text).ok()?;
            let line = match &identity.source {
                Some(source) => Line { file: source.file.as_str().into(), number: source.line },
                None => Line { file: "".into(), number: 0 },
            };
            selector.pattern.matches(function) && selector.selects(&line, 0)
        }
        _ => false,
    };
    is_it.then(|| Names { point: identity.probe_point(function), function: function.into() })
}

struct Surroundings<'a> {
    program: &'a Program,
    console: &'a mut dyn Console,
    /// Absent before the first event.
    hit: Option<Hit<'a>>,
}

/// Where the current hit happens.
struct Hit<'a> {
    losses: &'a Losses,
    run: u32,
    pid: Option<u32>,
    is_in_goroutine: bool,
}

impl Host for Surroundings<'_> {
    fn write(&mut self, output: &[u8]) -> bool {
        self.console.write(output)
    }

    fn warn(&mut self, warning: &Diagnostic) {
        self.console.warn(&self.program.source.render(warning));
    }

    fn symbol(&mut self, _: u32, _: u64) -> Option<String> {
        None
    }

    #[inline]
    fn is_broken(&mut self, tid: u32, begin: i64, end: i64) -> bool {
        let Some(Hit { losses, run, pid, is_in_goroutine }) = self.hit else { return false };
        // The engine does not know on which thread a goroutine's call began, so any may count.
        let tid = Some(tid).filter(|&tid| tid != 0 && !is_in_goroutine);
        losses.of_thread(Topic::Own, run, (tid, pid), begin, end) == Doubt::Likely
    }
}

struct Player<'a> {
    engine: Engine<'a>,
    program: &'a Program,
    console: &'a mut dyn Console,
    places: Places,
    /// The call that the current step enters or leaves, and the number that stands for its frame.
    call: Option<(u32, u64)>,
    time: i64,
}

/// What a script needs of one event.
struct Extracted {
    cpu: Option<u32>,
    /// Where the thread's name is, among the bytes of the event's batch.
    name: Option<std::ops::Range<usize>>,
    /// `None` where the script reads no field, which is cheaper to drop.
    values: Option<Box<[Value]>>,
}

impl Observer for Player<'_> {
    type Taken = Extracted;
    /// Where the trace has no frames, the thread and the depth stand for one.
    type Open = u64;

    fn begin(
        &mut self,
        seen: &Seen<'_, Extracted>,
        _: SliceKind,
        label: u32,
        depth: usize,
        _: &Facts,
    ) -> u64 {
        let frame = u64::from(seen.step.thread) << 32 | depth as u64;
        self.call = Some((label, frame));
        frame
    }

    fn end(
        &mut self,
        slice: Slice<'_, u64>,
        _: &mut [Frame<u64>],
        _: Option<&Seen<'_, Extracted>>,
        _: &Facts,
    ) {
        if slice.is_own_exit {
            let is_sure = slice.doubt != Doubt::UnknownThread;
            self.call = Some((slice.open.label, if is_sure { slice.open.data } else { u64::MAX }));
        }
    }

    #[inline(always)]
    fn step(&mut self, seen: &Seen<'_, Extracted>, facts: &Facts) {
        let Seen { step, taken: Extracted { cpu, name, values }, bytes } = seen;
        let thread = facts.entities.thread(step.thread);
        let mut moment = Moment {
            time: step.time,
            pid: thread.pid.unwrap_or(0),
            tid: thread.tid().unwrap_or(0),
            cpu: *cpu,
            name: name.clone().map_or(thread.name().as_bytes(), |name| &bytes[name]),
            frame: 0,
            values: values.as_deref().unwrap_or_default(),
        };
        self.time = step.time;
        let is_in_goroutine = step.stack != step.thread;
        let hit =
            Some(Hit { losses: &facts.losses, run: thread.run, pid: thread.pid, is_in_goroutine });
        let mut host = Surroundings { program: self.program, console: self.console, hit };
        self.engine.hit(step.class as usize, &moment, &mut host);

        let paired = self.call.take();
        let (Act::Enter(callee) | Act::Leave(callee)) = step.act else { return };
        let frame = if is_in_goroutine {
            // Only the goroutine tells equal frames apart, and its stack is far smaller than 2^32.
            callee.frame.wrapping_add(u64::from(step.stack) << 32)
        } else if callee.frame != 0 {
            callee.frame
        } else {
            paired.map_or(u64::MAX, |(_, frame)| frame)
        };
        if let Some(label) = callee.label.or(paired.map(|(label, _)| label))
            && let Some(&place) = self.places.get(&(step.class, label))
        {
            moment.frame = frame;
            self.engine.hit(place, &moment, &mut host);
        }
    }

    fn is_done(&self) -> bool {
        self.engine.is_over()
    }
}

/// An error is rendered.
pub fn replay(
    program: &Program,
    reader: &Reader,
    console: &mut dyn Console,
    notes: Notes<'_>,
) -> Result<Caveats, String> {
    let mut survey = Survey::new(reader).map_err(|error| error.to_string())?;
    let mut engine = Engine::new(program);
    if survey
        .meanings
        .iter()
        .any(|meaning| meaning.callees().is_some_and(|callees| callees.1.is_none()))
    {
        survey.name_functions(&named_files(program), notes).map_err(|error| error.to_string())?;
    }
    let classes: Vec<_> =
        reader.catalog().classes().map(|(trace, class)| (&**trace, class)).collect();
    let paths = vec![RefCell::default(); classes.len()];
    let is_wanted = vec![false; classes.len()];
    let saved = classes.iter().map(|&(trace, class)| SavedProbe::new(trace, class)).collect();
    let places = Places::default();
    let mut binder = Binder { classes, saved, survey: &survey, paths, is_wanted, places };
    let attached = program.attach(&mut |handler| {
        if engine.arm_own(handler)? { Ok(()) } else { binder.attach(program, &mut engine, handler) }
    });
    attached.map_err(|error| program.source.render(&error))?;
    let Binder { paths, is_wanted, places, .. } = binder;
    let paths: Vec<_> = paths.into_iter().map(RefCell::into_inner).collect();
    let details = |meaning: &Meaning| {
        [meaning.cpu(), meaning.thread_name()]
            .map(|place| place.filter(|_| program.needs().details))
    };
    let details: Vec<_> = survey.meanings.iter().map(details).collect();

    let first = reader
        .items()
        .find_map(|item| if let Item::Event(event) = item { event.time_ns() } else { None });
    let time = first.unwrap_or(0);
    let sees_all = engine.has_timers();
    engine.begin(time, 0, 0, &mut Surroundings { program, console, hit: None });
    // The engine itself pairs the calls whose events name their frames, as it does when live.
    let pairs_calls =
        places.keys().any(|(class, _)| !survey.meanings[*class as usize].is_probed_call());
    let mut player = Player { engine, program, console, places, call: None, time };
    let paths = &paths[..];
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
            cpu: cpu.filter(|cpu| cpu.class.fixed_length().is_some()).map(|cpu| cpu.bits() as u32),
            name,
            values: (!paths.is_empty())
                .then(|| paths.iter().map(|path| path.read(event)).collect()),
        }
    };
    let depth = |class: usize| {
        let details = details[class].iter().flatten().map(|place| place.scope());
        paths[class].iter().map(Path::scope).chain(details).max().unwrap_or(Scope::PacketContext)
    };
    if !player.engine.is_over() {
        if let Some(warning) = survey.separate_runs() {
            notes(warning);
        }
        // A timer runs to the trace's last event, whatever that is.
        let wants = |class: usize| sees_all || is_wanted[class];
        let options = Options { keeps_threads: false, pairs_calls };
        survey.run(options, wants, depth, extract, &mut player, notes);
    }
    let Player { engine, console, time, .. } = player;
    let mut host = Surroundings { program, console, hit: None };
    let unmatched = engine.end(time, &mut host).map_err(|error| program.source.render(&error))?;
    Ok(Caveats { unmatched, ..Caveats::default() })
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
    paths
        .filter(|path: &PathBuf| path.is_file())
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}
