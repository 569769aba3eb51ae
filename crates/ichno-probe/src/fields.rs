//! A recorded event's fields, as the values of a script.

use std::cell::RefCell;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{EventRecordClass, FieldClass, Scope};
use ichno_script::{Group, Slot, Target, Term, Type, Unreadable, Value};
use ichno_stream::{Decoded, Place, Trace, nearest};

use crate::errors::ReadError;
use crate::saved::SavedProbe;

pub const NO_ELEMENT: Value = Value::Fault(&"the event has no such element or member");

/// The way to one value.
#[derive(Clone, PartialEq)]
pub struct Path {
    place: Place,
    steps: Vec<Step>,
    is_label: bool,
    /// In a saved hit: the bit that says that this value could not be read.
    unreadable: Option<Flag>,
    /// In a saved hit: the bit that says that this string was cut.
    cut: Option<Flag>,
}

/// One bit of a field.
#[derive(Clone, Copy, PartialEq)]
struct Flag {
    place: Place,
    mask: u64,
}

impl Flag {
    fn new(place: Option<Place>, bit: usize) -> Option<Self> {
        Some(Self { place: place?, mask: 1_u64.checked_shl(bit.try_into().ok()?)? })
    }

    #[inline]
    fn is_set(self, event: &Decoded<'_>) -> bool {
        event.get(self.place).bits() & self.mask != 0
    }
}

#[derive(Clone, PartialEq)]
enum Step {
    Member(String),
    Element(usize),
}

impl Path {
    fn new(place: Place) -> Self {
        Self { place, steps: Vec::new(), is_label: false, unreadable: None, cut: None }
    }

    pub fn scope(&self) -> Scope {
        self.place.scope()
    }

    #[inline]
    pub fn read(&self, event: &Decoded<'_>) -> Value {
        if self.unreadable.is_some_and(|flag| flag.is_set(event)) {
            return ichno_capture::Captured::Fault.into();
        }
        let mut steps = self.steps.iter();
        // A byte of a BLOB is no field.
        let mut byte = None;
        let field =
            steps.try_fold(event.get(self.place), |field, step| match (step, field.content()?) {
                (Step::Member(name), field) if matches!(field.view(), View::Structure) => {
                    field.members().find(|(member, _)| *member.name == **name).map(|found| found.1)
                }
                (Step::Element(index), field) if let View::Blob(bytes) = field.view() => {
                    byte = bytes.get(*index).copied();
                    None
                }
                (Step::Element(index), field) => field.elements()?.nth(*index),
                _ => None,
            });
        match field.and_then(Field::content) {
            Some(field) if self.is_label => {
                Value::text(field.labels().first().map_or("", |label| label))
            }
            Some(field) => match value(field) {
                Value::Text(text) if self.cut.is_some_and(|flag| flag.is_set(event)) => {
                    Value::Cut(text)
                }
                value => value,
            },
            None => byte.map_or(NO_ELEMENT, |byte| Value::Integer(byte.into())),
        }
    }
}

#[inline]
fn value(field: Field<'_>) -> Value {
    match field.view() {
        View::Integer(number) if let Ok(number) = number.try_into() => Value::Integer(number),
        // As in SystemTap, an unsigned number above 2^63 keeps its bits, for `%u` and `%x`.
        View::Integer(number) if u64::try_from(number).is_ok() => Value::Wrapped(number as i64),
        View::Boolean(boolean) => Value::Integer(boolean.into()),
        View::Float(number) => Value::Float(number),
        View::Text(text) => Value::text(text),
        View::Blob(bytes) => {
            Value::List(bytes.iter().map(|&byte| Value::Integer(byte.into())).collect())
        }
        View::Array(elements) => Value::List(
            elements.map(|element| element.content().map_or(NO_ELEMENT, value)).collect(),
        ),
        _ => Value::Fault(&"this field is no string, and no number of at most 64 bits"),
    }
}

/// One event class.
pub struct Fields<'a> {
    pub trace: &'a Trace,
    pub class: &'a EventRecordClass,
    pub paths: &'a RefCell<Vec<Path>>,
    pub saved: Option<&'a SavedProbe<'a>>,
    /// The probe point is `event(...)`, which sees a saved probe's bookkeeping and contexts too.
    pub is_event: bool,
    /// For a return.
    pub entry: Option<Box<Fields<'a>>>,
}

impl<'a> Fields<'a> {
    fn payload(&self) -> impl Iterator<Item = (Place, &'a str, &'a FieldClass)> + use<'a> {
        Place::every(self.trace, self.class).filter(|(place, ..)| place.scope() == Scope::Payload)
    }

    fn is_string(&self, term: &Term) -> bool {
        matches!(self.find(term), Ok((_, Some(FieldClass::String { .. }))))
    }

    fn has_variable(&self, name: &str) -> bool {
        match self.saved {
            Some(saved) => saved.has_variable(name),
            None => self.payload().any(|(_, own, _)| {
                own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
            }),
        }
    }

    fn find(&self, term: &Term) -> Result<(Path, Option<&'a FieldClass>), ReadError> {
        if let Some(saved) = self.saved {
            if let Some((index, place, class)) = saved.value(&term.to_string()) {
                let unreadable = Flag::new(saved.unreadable, index);
                let cut = Flag::new(saved.cut, index);
                return Ok((Path { unreadable, cut, ..Path::new(place) }, Some(class)));
            }
            match term {
                // `record --arg` saves a string under the name of the variable that points to it.
                Term::Text(address) if self.is_string(address) => return self.find(address),
                Term::Variable(name)
                    if self.is_event && Place::find(self.trace, self.class, name).is_some() => {}
                _ => return Err(ReadError::NotCaptured),
            }
        }
        let (outer, step) = match term {
            Term::Variable(name) => {
                let missing = || ReadError::NoField {
                    event: self.class.name().to_owned(),
                    nearest: nearest(
                        name,
                        &Place::names(self.trace, self.class).collect::<Vec<_>>(),
                    ),
                };
                return Place::find(self.trace, self.class, name)
                    .map(|(place, class)| (Path::new(place), Some(class)))
                    .ok_or_else(missing);
            }
            Term::Text(address) if self.is_string(address) => return self.find(address),
            Term::Member(outer, name) => (outer, Step::Member(name.clone())),
            Term::Element(outer, index) if let Term::Constant(index) = **index => {
                (outer, Step::Element(index as usize))
            }
            _ => return Err(ReadError::OnlyFields),
        };
        let (mut path, class) = self.find(outer)?;
        let class = match (&step, class) {
            (_, None | Some(FieldClass::Variant { .. } | FieldClass::Optional { .. })) => None,
            (Step::Element(_), Some(FieldClass::Blob { .. })) => None,
            (Step::Element(_), Some(FieldClass::Array { element, .. })) => Some(&**element),
            (Step::Member(name), Some(class))
                if let Some(member) =
                    class.members().iter().find(|member| *member.name == **name) =>
            {
                Some(&member.class)
            }
            _ => return Err(ReadError::NoPart),
        };
        path.steps.push(step);
        Ok((path, class))
    }
}

impl Target for Fields<'_> {
    fn has(&mut self, term: &Term) -> bool {
        match (term, &mut self.entry) {
            (Term::Entry(inner), Some(entry)) => entry.has(inner),
            (Term::Text(address), Some(entry))
                if let Term::Entry(inner) = &**address
                    && entry.is_string(inner) =>
            {
                true
            }
            _ => self.find(term).is_ok(),
        }
    }

    fn capture(&mut self, term: &Term, wanted: Option<Type>) -> Result<Slot, Unreadable> {
        let (mut path, mut class) = self.find(term)?;
        if let Some(FieldClass::Array { element, .. }) = class {
            class = Some(element);
        } else {
            path.is_label =
                wanted == Some(Type::Text) && class.is_some_and(|class| class.mappings().is_some());
        }
        let found = match class {
            Some(FieldClass::String { .. }) => Type::Text,
            Some(FieldClass::Structure { .. }) => {
                return Err(ReadError::FieldIsStructure.into());
            }
            None | Some(FieldClass::Variant { .. } | FieldClass::Optional { .. }) => {
                wanted.unwrap_or(Type::Number)
            }
            _ => {
                if path.is_label {
                    Type::Text
                } else {
                    Type::Number
                }
            }
        };
        let paths = &mut *self.paths.borrow_mut();
        let index = paths.iter().position(|known| *known == path).unwrap_or(paths.len());
        paths.extend((index == paths.len()).then_some(path));
        Ok(Slot { index, found })
    }

    fn variables(&mut self, group: Group) -> Vec<String> {
        if group == Group::Result {
            let has_result = self.has(&Term::Variable("return".into()));
            return Vec::from_iter(has_result.then(|| "return".into()));
        }
        let Some(saved) = self.saved else {
            if group == Group::Locals || self.class.name().starts_with("ichno:") {
                return Vec::new();
            }
            return self.payload().map(|(_, name, _)| name.to_owned()).collect();
        };
        let Some(variables) = &saved.identity.variables else { return Vec::new() };
        match group {
            Group::Parameters => variables.parameters.clone(),
            Group::Locals => variables.locals.clone(),
            _ => [&variables.parameters[..], &variables.locals].concat(),
        }
    }

    fn is_of_entry(&self, name: &str) -> bool {
        let Some(entry) = &self.entry else { return false };
        name != "return"
            && !self.has_variable(name)
            && (self.saved.is_some() || entry.has_variable(name))
    }

    fn is_string_of_entry(&self, term: &Term) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.is_string(term))
    }

    fn is_list(&mut self, term: &Term) -> bool {
        self.find(term).is_ok_and(|found| {
            matches!(found.1, Some(FieldClass::Array { .. } | FieldClass::Blob { .. }))
        })
    }
}
