//! Selects among events that are still being recorded, whose classes arrive one by one.

use std::collections::BTreeSet;

use ichno_ctf::decode::{Field, packed_field, packed_member};
use ichno_ctf::model::{
    ByteOrder, Encoding, EventRecordClass, FieldClass, FieldLocation, FixedLength, IntegerClass,
    Length, Member, Name,
};

use super::compile::Selection;
use super::evaluate::{Event, Node};
use crate::diagnostic::{Diagnostic, SelectionError, Source};

const CONTEXTS: [(&str, Place); 4] =
    [("vpid", Place::Pid), ("vtid", Place::Tid), ("procname", Place::Name), ("cpu_id", Place::Cpu)];

/// An event as the recorder has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LiveEvent<'a> {
    /// The fields, without padding. A sequence's length is the field just before it.
    pub payload: &'a [u8],
    /// Nanoseconds since the Unix epoch.
    pub time_ns: i64,
    pub pid: u32,
    pub tid: u32,
    /// The thread's name, which ends at its first null byte, if it has one.
    pub name: &'a [u8],
    pub cpu: u32,
}

/// A `--where` expression for a recording.
pub struct Live {
    source: Source,
    selection: Selection,
    contexts: ContextClasses,
    /// The classes by number. It is `None` for one of which the expression can say nothing.
    classes: Vec<Option<Class>>,
    /// The fields of all classes so far, for the hint after a misspelled name.
    field_names: BTreeSet<Name>,
    /// The first error that only a class's fields brought to light.
    error: Option<Diagnostic>,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    /// The index of a member of the payload.
    Payload(usize),
    Pid,
    Tid,
    Name,
    Cpu,
}

struct Class {
    node: Node<Place>,
    members: Vec<Member>,
}

/// The classes that the contexts have in the trace, so that a reader would judge them alike.
struct ContextClasses {
    id: FieldClass,
    name: FieldClass,
    cpu: FieldClass,
}

impl ContextClasses {
    fn new() -> Self {
        let bits = FixedLength::new(32, ByteOrder::Little, 8);
        let length = Length::Dynamic(FieldLocation::sibling("procname".into()));
        Self {
            id: FieldClass::Integer(IntegerClass::new(Some(bits), true)),
            name: FieldClass::String { length: Some(length), encoding: Encoding::Utf8 },
            cpu: FieldClass::Integer(IntegerClass::new(Some(bits), false)),
        }
    }

    /// As in a reader, a field of the payload hides a context of the same name.
    fn find<'a>(&'a self, members: &'a [Member], name: &str) -> Option<(Place, &'a FieldClass)> {
        if let Some(index) = members.iter().position(|member| *member.name == *name) {
            return Some((Place::Payload(index), &members[index].class));
        }
        let (_, place) = CONTEXTS.into_iter().find(|(known, _)| *known == name)?;
        let class = match place {
            Place::Name => &self.name,
            Place::Cpu => &self.cpu,
            _ => &self.id,
        };
        Some((place, class))
    }
}

impl Live {
    /// Fails for what is wrong whatever the events are, such as the syntax.
    pub fn new(text: &str) -> Result<Self, SelectionError> {
        let source = Source { name: "where".into(), text: text.into() };
        let render = |fault| SelectionError::new(text, fault);
        let contexts = ContextClasses::new();
        // A trial on a class without fields finds unknown functions and bad patterns at once.
        let mut trial = Selection::parse(text).map_err(render)?;
        trial.compile("", &|name| contexts.find(&[], name)).map_err(render)?;
        Ok(Self {
            selection: Selection::parse(text).map_err(render)?,
            source,
            contexts,
            classes: Vec::new(),
            field_names: CONTEXTS.into_iter().map(|(name, _)| name.into()).collect(),
            error: None,
        })
    }

    pub fn add_class(&mut self, number: usize, class: &EventRecordClass) {
        let members = class.payload.as_ref().map_or(&[][..], FieldClass::members);
        self.field_names.extend(members.iter().map(|member| member.name.clone()));
        let find = |name: &str| self.contexts.find(members, name);
        let compiled = match self.selection.compile(class.name(), &find) {
            Ok(Node::Unknown) => None,
            Ok(node) => Some(Class { node, members: members.to_vec() }),
            Err(error) => {
                self.error.get_or_insert(error);
                None
            }
        };
        if self.classes.len() <= number {
            self.classes.resize_with(number + 1, || None);
        }
        self.classes[number] = compiled;
    }

    /// Returns `None` where the answer depends on a field that the event lacks.
    #[inline]
    pub fn test(&self, number: usize, event: &LiveEvent<'_>) -> Option<bool> {
        let class = self.classes.get(number)?.as_ref()?;
        class.node.truth(&Fields {
            event,
            members: &class.members,
            contexts: &self.contexts,
            pid: event.pid.to_le_bytes(),
            tid: event.tid.to_le_bytes(),
            cpu: event.cpu.to_le_bytes(),
        })
    }

    /// Whether the expression can depend on [`LiveEvent::cpu`].
    pub fn uses_cpu(&self) -> bool {
        self.selection.mentions("cpu_id")
    }

    /// The rendered diagnostic, if a field, label or type was wrong for every class so far.
    pub fn complaint(&self) -> Option<String> {
        let names = || self.field_names.iter().map(|name| &**name).collect();
        let diagnostic = self.error.clone().or_else(|| self.selection.complaint(names))?;
        Some(self.source.render(&diagnostic))
    }
}

/// An event with all that is needed to read its fields.
struct Fields<'a> {
    event: &'a LiveEvent<'a>,
    members: &'a [Member],
    contexts: &'a ContextClasses,
    pid: [u8; 4],
    tid: [u8; 4],
    cpu: [u8; 4],
}

impl Event<Place> for Fields<'_> {
    #[inline]
    fn field(&self, place: Place) -> Option<Field<'_>> {
        match place {
            Place::Payload(index) => packed_member(self.members, index, self.event.payload),
            Place::Pid => packed_field(&self.contexts.id, &self.pid),
            Place::Tid => packed_field(&self.contexts.id, &self.tid),
            Place::Name => packed_field(&self.contexts.name, self.event.name),
            Place::Cpu => packed_field(&self.contexts.cpu, &self.cpu),
        }
    }

    #[inline]
    fn time_ns(&self) -> Option<i64> {
        Some(self.event.time_ns)
    }
}

#[cfg(test)]
mod tests {
    use ichno_ctf::model::{Mapping, Mappings};

    use super::*;

    fn class(name: &str, members: Vec<Member>) -> EventRecordClass {
        let payload = Some(FieldClass::structure(members));
        EventRecordClass { name: Some(name.into()), payload, ..EventRecordClass::default() }
    }

    /// Class 0 has a label, a string and a signed number; class 1 has no fields.
    fn live(text: &str) -> Live {
        let bits = FixedLength::new(8, ByteOrder::Little, 8);
        let label = |label: &str, n| Mapping { label: label.into(), ranges: vec![(n, n)] };
        let mappings = Some(Mappings::new(vec![label("parse", 0), label("serve", 1)]));
        let function = IntegerClass { mappings, ..IntegerClass::new(Some(bits), false) };
        let members = vec![
            Member::new("function", FieldClass::Integer(function)),
            Member::new("path", FieldClass::String { length: None, encoding: Encoding::Utf8 }),
            Member::new("size", FieldClass::Integer(IntegerClass::new(Some(bits), true))),
        ];
        let mut live = Live::new(text).unwrap();
        live.add_class(0, &class("app:request", members));
        live.add_class(1, &class("app:tick", Vec::new()));
        live
    }

    const EVENT: LiveEvent<'static> = LiveEvent {
        payload: b"\x01/health\0\xfe",
        time_ns: 1_714_571_140_098_211_969,
        pid: 10,
        tid: 11,
        name: b"worker\0\0\0",
        cpu: 3,
    };

    #[test]
    fn fields_labels_and_contexts_select() {
        for (text, with_fields, without) in [
            (r#"function == "serve" && path =~ "^/h" && size == -2"#, Some(true), None),
            (r#"function == "parse""#, Some(false), None),
            ("size > 0 || vtid == 11", Some(true), Some(true)),
            ("size < 0 && vpid == 11", Some(false), Some(false)),
            (r#"procname == "worker" && $cpu_id == 3"#, Some(true), Some(true)),
            ("gettimeofday_ns() == 1714571140098211969", Some(true), Some(true)),
            (r#"pp() == "app:tick" && !@defined(size)"#, Some(false), Some(true)),
        ] {
            let live = live(text);
            assert_eq!([0, 1].map(|n| live.test(n, &EVENT)), [with_fields, without], "{text}");
            assert_eq!(live.complaint(), None, "{text}");
            assert_eq!(live.uses_cpu(), text.contains("cpu_id"), "{text}");
        }
    }

    #[test]
    fn a_short_payload_or_a_class_that_was_never_added_is_unknown() {
        let live = live("size == -2");
        assert_eq!(live.test(0, &LiveEvent { payload: b"\x01/health\0", ..EVENT }), None);
        assert_eq!(live.test(2, &EVENT), None);
    }

    #[test]
    fn what_is_wrong_for_any_event_fails_at_once() {
        for (text, expected) in [
            ("size >", "expected"),
            ("size = 1", "cannot assign"),
            ("tid() == 1", "no such function"),
            (r#"path =~ "(""#, "bad regular expression"),
        ] {
            let error = Live::new(text).err().expect(text).to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn what_is_wrong_for_every_class_is_the_complaint() {
        for (text, expected) in [
            ("sise > 1", "the nearest names are `size`"),
            (r#"function == "serv""#, "the nearest names are `serve`"),
            ("path > 1", "this is no number"),
        ] {
            let complaint = live(text).complaint().expect(text);
            assert!(complaint.contains(expected), "{complaint}");
        }
        assert_eq!(Live::new("sise > 1").unwrap().complaint(), None);
    }
}
