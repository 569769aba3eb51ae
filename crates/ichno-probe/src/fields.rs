//! A recorded event's fields, as the values of a script.

use std::cell::RefCell;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{EventRecordClass, FieldClass, Scope};
use ichno_reader::internal::{Decoded, Place, Trace, nearest};
use ichno_script::{Group, Slot, Target, Term, Type, Value};

pub const NO_MEMORY: &str = "an event has only its fields, and no registers or memory";
pub const NO_ELEMENT: Value = Value::Fault(&"the event has no such element or member");

/// The way to one value.
#[derive(Clone, PartialEq)]
pub struct Path {
    place: Place,
    steps: Vec<Step>,
    is_label: bool,
    /// In a saved hit: the field that tells what could not be read, and this value's bit in it.
    unreadable: Option<(Place, usize)>,
}

#[derive(Clone, PartialEq)]
enum Step {
    Member(String),
    Element(usize),
}

impl Path {
    pub fn scope(&self) -> Scope {
        self.place.scope()
    }

    #[inline]
    pub fn read(&self, event: &Decoded<'_>) -> Value {
        if self.unreadable.is_some_and(|(place, bit)| event.get(place).bits() >> bit & 1 == 1) {
            return ichno_capture::Captured::Fault.into();
        }
        let mut steps = self.steps.iter();
        let field =
            steps.try_fold(event.get(self.place), |field, step| match (step, field.content()?) {
                (Step::Member(name), field) if matches!(field.view(), View::Structure) => {
                    field.members().find(|(member, _)| *member.name == **name).map(|found| found.1)
                }
                (Step::Element(index), field) => field.elements()?.nth(*index),
                _ => None,
            });
        match field.and_then(Field::content) {
            Some(field) if self.is_label => {
                Value::text(field.labels().first().map_or("", |label| label))
            }
            Some(field) => value(field),
            None => NO_ELEMENT,
        }
    }
}

#[inline]
fn value(field: Field<'_>) -> Value {
    match field.view() {
        // As in SystemTap, an unsigned number above 2^63 keeps its bits, for `%u` and `%x`.
        View::Integer(number) if (i64::MIN.into()..=u64::MAX.into()).contains(&number) => {
            Value::Integer(number as i64)
        }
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
    /// For a return.
    pub entry: Option<Box<Fields<'a>>>,
}

/// The probe point of a hit that `ichno probe -o` has saved, then its parameters and its locals.
pub fn saved(class: &EventRecordClass) -> Option<Vec<&str>> {
    let uri = class.emf_uri.as_deref().filter(|_| class.name().starts_with("ichno:"))?;
    let mut parts: Vec<_> =
        uri.strip_suffix(" ;").map_or(vec![uri], |uri| uri.rsplitn(3, " ; ").collect());
    parts.reverse();
    Some(parts)
}

impl<'a> Fields<'a> {
    fn payload(&self) -> impl Iterator<Item = (Place, &'a str, &'a FieldClass)> + use<'a> {
        Place::every(self.trace, self.class).filter(|(place, ..)| place.scope() == Scope::Payload)
    }

    fn find(&self, term: &Term) -> Result<(Path, Option<&'a FieldClass>), String> {
        let path = |place| Path { place, steps: Vec::new(), is_label: false, unreadable: None };
        if saved(self.class).is_some() {
            let unreadable =
                self.payload().nth(2).filter(|field| field.1 == "unreadable").map(|field| field.0);
            let (name, mut values) = (
                term.to_string(),
                self.payload().skip(2 + usize::from(unreadable.is_some())).enumerate(),
            );
            // A name that is taken has a number added.
            let is_it = |own: &str, index: usize| {
                own == name
                    || own == format!("{name}_{}", index + 2 + usize::from(unreadable.is_some()))
            };
            let found = values
                .find(|(index, field)| is_it(field.1, *index))
                .ok_or("the script that saved this trace did not capture it")?;
            return Ok((
                Path { unreadable: unreadable.map(|place| (place, found.0)), ..path(found.1.0) },
                Some(found.1.2),
            ));
        }
        let (outer, step) = match term {
            Term::Variable(name) => {
                let missing = || {
                    format!(
                        "{} has no such field{}",
                        self.class.name(),
                        nearest(name, &Place::names(self.trace, self.class).collect::<Vec<_>>())
                    )
                };
                return Place::find(self.trace, self.class, name)
                    .map(|(place, class)| (path(place), Some(class)))
                    .ok_or_else(missing);
            }
            Term::Text(inner) => {
                return self
                    .find(inner)
                    .ok()
                    .filter(|found| matches!(found.1, Some(FieldClass::String { .. })))
                    .ok_or(NO_MEMORY.into());
            }
            Term::Member(outer, name) => (outer, Step::Member(name.clone())),
            Term::Element(outer, index) if let Term::Constant(index) = **index => {
                (outer, Step::Element(index as usize))
            }
            _ => return Err(NO_MEMORY.into()),
        };
        let (mut path, class) = self.find(outer)?;
        let class = match (&step, class) {
            (_, None | Some(FieldClass::Variant { .. } | FieldClass::Optional { .. })) => None,
            (Step::Element(_), Some(FieldClass::Array { element, .. })) => Some(&**element),
            (Step::Member(name), Some(class))
                if let Some(member) =
                    class.members().iter().find(|member| *member.name == **name) =>
            {
                Some(&member.class)
            }
            _ => return Err("the field has no such part".into()),
        };
        path.steps.push(step);
        Ok((path, class))
    }
}

impl Target for Fields<'_> {
    fn has(&mut self, term: &Term) -> bool {
        match (term, &mut self.entry) {
            (Term::Entry(inner), Some(entry)) => entry.has(inner),
            _ => self.find(term).is_ok(),
        }
    }

    fn capture(&mut self, term: &Term, wanted: Option<Type>) -> Result<Slot, String> {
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
                return Err("it is a structure\n name a member with `->`".into());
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
        let lists = match (saved(self.class), group) {
            (_, Group::Result) => {
                return Vec::from_iter(
                    self.has(&Term::Variable("return".into())).then(|| "return".into()),
                );
            }
            (None, Group::Locals) => return Vec::new(),
            (None, _) if self.class.name().starts_with("ichno:") => return Vec::new(),
            (None, _) => return self.payload().map(|(_, name, _)| name.to_owned()).collect(),
            (Some(parts), _) => parts.into_iter().enumerate().skip(1),
        };
        let wanted = lists.filter(|(index, _)| {
            group == Group::Both || (*index == 1) == (group == Group::Parameters)
        });
        wanted.flat_map(|(_, names)| names.split_whitespace()).map(str::to_owned).collect()
    }

    fn is_of_entry(&self, name: &str) -> bool {
        // A saved entry has what was read through the variable, if not the variable itself.
        let is_in = |fields: &Self| {
            fields.payload().any(|(_, own, _)| {
                own == name
                    || own
                        .strip_prefix(name)
                        .is_some_and(|rest| rest.starts_with("__") && !rest.contains("__entry"))
            })
        };
        self.entry.as_ref().is_some_and(|entry| {
            !is_in(self) && (is_in(entry) || saved(self.class).is_some()) && name != "return"
        })
    }

    fn is_list(&mut self, term: &Term) -> bool {
        self.find(term).is_ok_and(|found| {
            matches!(found.1, Some(FieldClass::Array { .. } | FieldClass::Blob { .. }))
        })
    }
}
