//! Finds the event classes that stand for a script's probe points, and arms its handlers there.

use std::cell::RefCell;

use foldhash::HashMap;
use ichno_capture::{ProbeIdentity, ProbeKind};
use ichno_ctf::model::EventRecordClass;
use ichno_model::Survey;
use ichno_script::{Engine, Miss, Names, Program};
use ichno_stream::{Trace, nearest};
use ichno_symbols::Pattern;
use ichno_symbols::dwarf::Line;
use wildmatch::WildMatch;

use crate::fields::{Fields, Path};
use crate::point::{Code, Kind, Selector, Wanted, Within};
use crate::saved::SavedProbe;
use crate::sites::mark_pattern;

/// Where the handlers are armed for one set of event classes.
#[derive(Default)]
pub(super) struct Binding {
    /// The engine's places from this one on are the classes by number, the same for their
    /// switches, and then the `calls`.
    pub first_place: usize,
    /// By a class and a function.
    pub calls: HashMap<(u32, u32), usize>,
    /// The rest is by class.
    pub switches: HashMap<u32, Switch>,
    pub paths: Vec<Vec<Path>>,
    pub is_wanted: Vec<bool>,
}

/// A context switch is also a hit in the thread that comes next.
#[derive(Clone, Copy)]
pub(super) struct Switch {
    pub place: usize,
    /// Where the event's values have that thread's id and name.
    pub tid: usize,
    pub name: usize,
}

impl Binding {
    pub fn end_of_places(&self) -> usize {
        self.first_place + 2 * self.paths.len() + self.calls.len()
    }
}

pub(super) struct Binder<'a> {
    pub classes: Vec<(&'a Trace, &'a EventRecordClass)>,
    /// By class, for those that hold a probe's hits.
    saved: Vec<Option<SavedProbe<'a>>>,
    survey: &'a Survey,
    paths: Vec<RefCell<Vec<Path>>>,
    pub is_wanted: Vec<bool>,
    pub switches: HashMap<u32, Switch>,
    pub first_place: usize,
    places: HashMap<(u32, u32), usize>,
}

impl<'a> Binder<'a> {
    pub fn new(survey: &'a Survey, first_place: usize) -> Self {
        let classes: Vec<_> =
            survey.reader().catalog().classes().map(|(trace, class)| (&**trace, class)).collect();
        Self {
            saved: classes.iter().map(|&(trace, class)| SavedProbe::new(trace, class)).collect(),
            survey,
            paths: vec![RefCell::default(); classes.len()],
            is_wanted: vec![false; classes.len()],
            first_place,
            places: HashMap::default(),
            switches: HashMap::default(),
            classes,
        }
    }

    pub fn finish(self) -> Binding {
        let paths = self.paths.into_iter().map(RefCell::into_inner).collect();
        Binding {
            first_place: self.first_place,
            calls: self.places,
            switches: self.switches,
            paths,
            is_wanted: self.is_wanted,
        }
    }

    pub fn fields(&self, class: usize) -> Fields<'_> {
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
        let next = self.first_place + 2 * self.classes.len() + self.places.len();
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

    pub fn attach(
        &mut self,
        program: &Program,
        engine: &mut Engine<'_>,
        handler: usize,
    ) -> Result<(), Miss> {
        let point = program.point(handler);
        let absent = |message: String| Miss::Absent(point.span.says(message));
        let wanted = Wanted::new(point)?;
        if let Wanted::Kernel(wanted) = &wanted {
            return self.attach_kernel(engine, handler, wanted, point);
        }
        if matches!(&wanted, Wanted::Code(Code { within: Within::Callees(_), .. })) {
            return Err(absent("a trace does not say who a function's caller was\n  probe the called function itself".into()));
        }
        let mut found = 0;
        for (class, (_, description)) in self.classes.clone().into_iter().enumerate() {
            let names = match &wanted {
                Wanted::Event(glob) => WildMatch::new(glob)
                    .matches(description.name())
                    .then(|| event_names(description.name())),
                Wanted::Code(code) => self.identity(class).and_then(|own| saved_hit(own, code)),
                Wanted::Kernel(_) => None,
            };
            if let Some(names) = names {
                self.is_wanted[class] = true;
                found += 1;
                let is_event = matches!(wanted, Wanted::Event(_));
                let mut target = Fields { is_event, ..self.fields(class) };
                engine.arm(handler, self.first_place + class, names, &mut target, None)?;
            }
        }
        let (asked, known): (_, Vec<_>) = match &wanted {
            Wanted::Event(glob) => {
                (glob.clone(), self.classes.iter().map(|(_, class)| class.name()).collect())
            }
            Wanted::Kernel(_) => unreachable!("it has been attached"),
            Wanted::Code(code) if code.kind == Kind::Mark => {
                let identities = (0..self.classes.len()).filter_map(|class| self.identity(class));
                let marks = identities.filter(|identity| identity.kind == ProbeKind::Mark);
                (code.text.clone(), marks.filter_map(|mark| mark.function.as_deref()).collect())
            }
            Wanted::Code(code) => {
                let selector = Selector::new(&code.text)
                    .map_err(|reason| Miss::Absent(point.span.says(reason)))?;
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
                engine.arm(handler, place, Names::new(point, &function), &mut target, entry)?;
            for &class in entries {
                let place = self.place(class, label);
                if let Some(opener) = &opener {
                    engine.arm_entry(opener, place, &mut self.fields(class))?;
                }
            }
        }
        Ok(ends.len())
    }
}

pub(crate) fn event_names(name: &str) -> Names {
    let (provider, own) = name.split_once(':').unwrap_or(("", name));
    Names {
        name: own.into(),
        provider: provider.into(),
        ..Names::new(format!("event({name:?})"), name)
    }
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
            let has_label = match (&code.within, &identity.label) {
                (Within::Labels(glob), Some(label)) => Pattern::new([glob]).matches(label),
                (Within::Labels(_), None) | (_, Some(_)) => false,
                (_, None) => true,
            };
            has_label && selector.pattern.matches(function) && selector.selects(&line, 0)
        }
        _ => false,
    };
    is_it.then(|| Names {
        name: identity.label.as_deref().unwrap_or(function).to_owned(),
        provider: identity.provider.clone().unwrap_or_default(),
        ..Names::new(identity.probe_point(function), function)
    })
}
