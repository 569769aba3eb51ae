//! Mapping files, which say what a producer's events mean. `docs/firmware.md` describes them.

use std::collections::BTreeMap;
use std::path::Path;

use ichno_stream::{Place, Reader, nearest};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::class::Class;
use crate::entities::Entities;
use crate::error::Error;
use crate::happening::{Edge, Source};
use crate::meaning::{Naming, Role, SourceNaming, Who};
use crate::step::SliceKind;
use crate::task_event::{Idle, TaskEvent, Verb};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Mapping {
    /// It describes only the traces that declare this event.
    needs: Option<String>,
    /// The ids or the names of the threads that run when no other can.
    #[serde(default)]
    idle: Vec<toml::Value>,
    #[serde(default)]
    most_urgent: Urgency,
    cpu: Option<String>,
    /// By an event's name, in which one `*` stands for any text.
    events: BTreeMap<String, Rule>,
}

/// Which number is the highest priority.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Urgency {
    #[default]
    Lowest,
    Highest,
}

/// All but `role` and `label` name a field of the event.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    role: Part,
    thread: Option<String>,
    name: Option<String>,
    priority: Option<String>,
    previous: Option<String>,
    object: Option<String>,
    address: Option<String>,
    label_field: Option<String>,
    label: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Part {
    Switch,
    Leave,
    Wake,
    Block,
    Release,
    Describe,
    Exit,
    Idle,
    InterruptEntry,
    InterruptExit,
    Begin,
    End,
    Named,
    Call,
    Return,
    SyscallEntry,
    SyscallExit,
}

impl Part {
    fn verb(self) -> Option<Verb> {
        Some(match self {
            Self::Switch => Verb::Switch,
            Self::Leave => Verb::Leave,
            Self::Wake => Verb::Wake,
            Self::Block => Verb::Block,
            Self::Release => Verb::Release,
            Self::Describe => Verb::Describe,
            Self::Exit => Verb::Exit,
            Self::Idle => Verb::Idle,
            _ => return None,
        })
    }

    /// The kind of slice that it begins or ends, and whether it begins one.
    fn slice_end(self) -> Option<(SliceKind, bool)> {
        match self {
            Self::Begin | Self::End => Some((SliceKind::Span, self == Self::Begin)),
            Self::Call | Self::Return => Some((SliceKind::Function, self == Self::Call)),
            Self::SyscallEntry => Some((SliceKind::Syscall, true)),
            Self::SyscallExit => Some((SliceKind::Syscall, false)),
            _ => None,
        }
    }
}

impl Rule {
    /// The key that its role cannot do without, and that key's value.
    fn required(&self) -> Option<(&'static str, &Option<String>)> {
        match self.role {
            Part::Switch | Part::Leave | Part::Wake | Part::Describe => {
                Some(("thread", &self.thread))
            }
            Part::Release => Some(("object", &self.object)),
            Part::Named => Some(("label_field", &self.label_field)),
            _ => None,
        }
    }

    /// Each field that it names, and whether that must be an integer.
    fn fields(&self) -> impl Iterator<Item = (&str, bool)> {
        let integers = [&self.thread, &self.priority, &self.previous, &self.object, &self.address];
        let integers = integers.into_iter().flatten().map(|name| (&**name, true));
        let texts = [&self.name, &self.label_field].into_iter().flatten();
        integers.chain(texts.map(|name| (&**name, false)))
    }
}

/// What the pattern's `*` stands for in `name`, or all of the name if it has none.
fn stem<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before)?.strip_suffix(after),
        None => (pattern == name).then_some(name),
    }
}

fn field(class: &Class<'_>, name: &Option<String>) -> Option<Place> {
    Some(Place::find(class.trace, class.class, name.as_deref()?)?.0)
}

impl Mapping {
    pub fn built_in(text: &str) -> Self {
        toml::from_str(text).expect("tests read every built-in mapping")
    }

    /// The user's, which must fit the open traces: a mistyped name would silently mean nothing.
    pub fn of_user(path: &Path, text: &str, reader: &Reader) -> Result<Self, Error> {
        let mapping: Self = toml::from_str(text)
            .map_err(|cause| Error::MappingSyntax { path: path.to_owned(), cause: cause.into() })?;
        let wrong = |event: &str, fault| Error::Mapping {
            path: path.to_owned(),
            event: event.to_owned(),
            fault,
        };
        if !mapping.idle.iter().all(|idle| idle.is_integer() || idle.is_str()) {
            return Err(wrong("idle", "takes the ids and the names of threads".into()));
        }
        let names: Vec<_> = reader.catalog().classes().map(|(_, class)| class.name()).collect();
        for (pattern, rule) in &mapping.events {
            if let Some((key, None)) = rule.required() {
                return Err(wrong(pattern, format!("needs the key `{key}`")));
            }
            let is_named = |name: &str| stem(pattern, name).is_some();
            if !reader.is_growing() && !names.iter().any(|name| is_named(name)) {
                return Err(wrong(
                    pattern,
                    format!("is no event of the trace{}", nearest(pattern, &names)),
                ));
            }
            for (trace, class) in
                reader.catalog().classes().filter(|(_, class)| is_named(class.name()))
            {
                for (name, is_integer) in rule.fields() {
                    let Some((_, found)) = Place::find(trace, class, name) else {
                        let hint = nearest(name, &Vec::from_iter(Place::names(trace, class)));
                        return Err(wrong(class.name(), format!("has no field `{name}`{hint}")));
                    };
                    if is_integer && !found.is_number() {
                        return Err(wrong(class.name(), format!("has no integer in `{name}`")));
                    }
                }
            }
        }
        Ok(mapping)
    }

    /// An event has one rule about threads and one about slices. The longest pattern wins.
    fn rule(&self, class: &Class<'_>, is_about_threads: bool) -> Option<(&str, &Rule)> {
        if self.needs.as_deref().is_some_and(|event| !class.siblings.contains(event)) {
            return None;
        }
        let fitting = self.events.iter().filter(|(pattern, rule)| {
            rule.role.verb().is_some() == is_about_threads
                && stem(pattern, class.name()).is_some()
                && rule.required().is_none_or(|(_, name)| field(class, name).is_some())
        });
        let (pattern, rule) =
            fitting.max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()))?;
        Some((pattern, rule))
    }

    pub fn task_event(&self, class: &Class<'_>) -> Option<TaskEvent> {
        let (_, rule) = self.rule(class, true)?;
        let idle = self.idle.iter().map(|idle| match idle.as_str() {
            Some(glob) => Idle::Named(WildMatch::new(glob)),
            None => Idle::Numbered(idle.as_integer().unwrap_or_default() as u32),
        });
        Some(TaskEvent {
            verb: rule.role.verb()?,
            thread: field(class, &rule.thread),
            name: field(class, &rule.name),
            priority: field(class, &rule.priority),
            previous: field(class, &rule.previous),
            object: field(class, &rule.object),
            is_highest_urgent: self.most_urgent == Urgency::Highest,
            idle: idle.collect(),
        })
    }

    pub fn role(&self, class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
        let (pattern, rule) = self.rule(class, false)?;
        let interrupt =
            |edge| Role::Interrupt { edge, naming: SourceNaming::Fixed(Source::Unknown) };
        match rule.role {
            Part::InterruptEntry => return Some(interrupt(Edge::Enters { is_soft: false })),
            Part::InterruptExit => return Some(interrupt(Edge::Leaves { is_soft: false })),
            Part::Named => return Some(Role::Named(field(class, &rule.label_field)?)),
            _ => {}
        }
        let (kind, is_entry) = rule.role.slice_end()?;
        let naming = if let Some(place) = field(class, &rule.address) {
            Naming::Address(place)
        } else if let Some(place) = field(class, &rule.label_field) {
            Naming::Text(place)
        } else if let Some(label) = &rule.label {
            Naming::Fixed(entities.label(label))
        } else if pattern.contains('*') {
            let stem = stem(pattern, class.name())?;
            let is_other_end = |(other, rule): (&String, &Rule)| {
                rule.role.slice_end() == Some((kind, !is_entry))
                    && other.contains('*')
                    && class.siblings.contains(&*other.replacen('*', stem, 1))
            };
            self.events.iter().any(is_other_end).then(|| Naming::Fixed(entities.label(stem)))?
        } else if is_entry {
            Naming::Fixed(entities.label(class.name()))
        } else {
            Naming::Innermost
        };
        Some(Role::Call { kind, naming, is_entry })
    }

    /// The thread that an event of a slice names as its own.
    pub fn actor(&self, class: &Class<'_>) -> Option<Who> {
        let (_, rule) = self.rule(class, false)?;
        Some(Who {
            tid: Some(field(class, &rule.thread)?),
            pid: None,
            name: field(class, &rule.name),
        })
    }

    pub fn cpu(&self, class: &Class<'_>) -> Option<Place> {
        self.rule(class, true).or(self.rule(class, false))?;
        field(class, &self.cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::stem;

    #[test]
    fn a_star_gives_the_stem() {
        assert_eq!(stem("zpl_*_enter", "zpl_tflm_enter"), Some("tflm"));
        assert_eq!(stem("zpl_*_enter", "zpl_enter"), None);
        assert_eq!([stem("idle", "idle"), stem("idle", "idle2")], [Some("idle"), None]);
    }
}
