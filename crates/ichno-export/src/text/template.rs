//! A field class's text, with everything that does not depend on the value laid out in advance.

use std::mem;

use ichno_ctf::decode::{Field, Plan, View};
use ichno_ctf::model::*;

use super::style::{BOLD, FIELD_NAME, RESET, Style};
use super::{float, scalar};
use crate::buffer::{Buffer, Cursor, Literal};

/// A structure: each member after the text that leads to it, and the text that ends it.
#[derive(Debug)]
pub(super) struct Template {
    pub members: Vec<(Literal, usize, Form)>,
    pub closing: Literal,
}

#[derive(Debug)]
pub(super) enum Form {
    Number(Number),
    Double,
    Single,
    Utf8,
    /// An enumeration's labels, which its value follows as a step of its own. The text of the
    /// smallest values is ready.
    Labels(Vec<Literal>),
    Flags,
    Structure(Template),
    Array {
        element: Box<Template>,
        numbered: bool,
    },
    /// One template for each option.
    Choice(Vec<Template>),
    General,
}

/// An integer of at most 64 bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Decimal {
        signed: bool,
    },
    /// A negative number shows whole digits; this many bits above those are dropped.
    Hexadecimal(u8),
}

/// The member index of a step that shows the template's own field.
pub(super) const ITSELF: usize = usize::MAX;
const READY_LABELS: i128 = 16;

impl Template {
    pub fn write(&self, out: &mut Buffer, style: &Style, parent: &Field<'_>) {
        for (lead, index, form) in &self.members {
            out.literal(lead);
            form.write(out, style, if *index == ITSELF { *parent } else { parent.member(*index) });
        }
        out.literal(&self.closing);
    }
}

impl Number {
    #[inline(always)]
    pub fn write(self, out: &mut Cursor<'_>, bits: u64) {
        match self {
            Self::Decimal { signed } => {
                let negative = signed & ((bits as i64) < 0);
                out.put(b"-", negative.into());
                out.unsigned(if negative { bits.wrapping_neg() } else { bits });
            }
            Self::Hexadecimal(spare) => out.hexadecimal(bits & u64::MAX >> spare),
        }
    }
}

impl Form {
    #[inline(always)]
    fn write(&self, out: &mut Buffer, style: &Style, field: Field<'_>) {
        match self {
            Self::Number(number) => out.short(|out| number.write(out, field.bits())),
            Self::Double => out.short(|out| float::write(out, f64::from_bits(field.bits()))),
            Self::Single => {
                out.short(|out| float::write(out, f32::from_bits(field.bits() as u32).into()))
            }
            Self::Utf8 => scalar::escape(out, field.bytes(), field.bytes().len()),
            Self::Labels(known) => match known.get(field.bits() as usize) {
                Some(text) => out.literal(text),
                None => scalar::labels(out, style, field.labels().into_iter()),
            },
            Self::Flags => scalar::flags(out, style, field),
            Self::Structure(template) => template.write(out, style, &field),
            Self::Array { element, numbered } => {
                for (index, item) in field.elements().into_iter().flatten().enumerate() {
                    out.short(|out| open_element(out, index, *numbered));
                    element.write(out, style, &item);
                }
            }
            Self::Choice(options) => {
                let (option, content) = match field.view() {
                    View::Variant(index, content) => (index, content),
                    // Babeltrace shows an empty optional inside another as one `<none>`.
                    View::Optional(Some(content)) if !is_absent(content) => (0, content),
                    _ => return out.push("<none>"),
                };
                options[option].write(out, style, &content);
            }
            Self::General => scalar::general(out, field),
        }
    }
}

#[inline(always)]
pub(super) fn open_element(out: &mut Cursor<'_>, index: usize, numbered: bool) {
    out.put(b",", usize::from(index > 0));
    match index {
        _ if !numbered => {}
        ..10 => out.push(&[b' ', b'[', b'0' + index as u8]),
        _ => {
            out.push(b" [");
            out.unsigned(index as u64);
        }
    }
}

fn is_absent(field: Field<'_>) -> bool {
    matches!(field.view(), View::Optional(content) if content.is_none_or(is_absent))
}

pub(super) struct Builder<'a> {
    style: &'a Style,
    plan: &'a Plan,
    scope: Scope,
    path: Vec<Name>,
    steps: Vec<(Literal, usize, Form)>,
    /// The text since the last step.
    text: String,
}

impl<'a> Builder<'a> {
    pub fn new(style: &'a Style, plan: &'a Plan, scope: Scope) -> Self {
        Self { style, plan, scope, path: Vec::new(), steps: Vec::new(), text: String::new() }
    }

    /// The template of a scope's `root` after `opening`. `None` for a packet context that has
    /// nothing to show.
    pub fn root(mut self, opening: &str, root: &FieldClass) -> Option<Template> {
        let mut shown = 0;
        let template = self.template(opening, "", |this| shown = this.structure(root));
        (shown > 0 || self.scope != Scope::PacketContext).then_some(template)
    }

    fn template(
        &mut self,
        opening: &str,
        closing: &str,
        build: impl FnOnce(&mut Self),
    ) -> Template {
        let outer = (mem::take(&mut self.steps), mem::replace(&mut self.text, opening.to_owned()));
        build(self);
        let closing = Literal::new(mem::replace(&mut self.text, outer.1) + closing);
        Template { members: mem::replace(&mut self.steps, outer.0), closing }
    }

    fn step(&mut self, index: usize, form: Form) {
        self.steps.push((Literal::new(mem::take(&mut self.text)), index, form));
    }

    fn shows_names(&self) -> bool {
        if self.scope == Scope::Payload {
            self.style.names.payload
        } else {
            self.style.names.context
        }
    }

    /// Returns how many members are shown.
    fn structure(&mut self, class: &FieldClass) -> usize {
        self.text += "{";
        let mut shown = 0;
        for (index, Member { name, class, .. }) in class.members().iter().enumerate() {
            self.path.push(name.clone());
            // Babeltrace hides what has a role or a clock, unless another field depends on it.
            let is_timestamp = matches!(class, FieldClass::Integer(i) if i.mapped_clock.is_some());
            if !(class.has_role() || is_timestamp) || self.plan.is_key(self.scope, &self.path) {
                self.text += if shown == 0 { " " } else { ", " };
                if self.shows_names() {
                    self.text += &(self.style.paint(FIELD_NAME, name) + " = ");
                }
                self.field(class, index);
                shown += 1;
            }
            self.path.pop();
        }
        self.text += " }";
        shown
    }

    fn field(&mut self, class: &FieldClass, index: usize) {
        match class {
            FieldClass::Integer(integer @ IntegerClass { mappings: Some(mappings), .. }) => {
                self.text += "( ";
                let is_narrow = integer.bits.is_some_and(|bits| bits.length <= 64);
                let ready = (0..READY_LABELS).take_while(|_| is_narrow).map_while(|value| {
                    let mut text = Buffer::default();
                    scalar::labels(&mut text, self.style, mappings.labels(value).take(64));
                    (text.len() < 64).then(|| Literal::new(text.as_bytes()))
                });
                self.step(index, Form::Labels(ready.collect()));
                self.text += " : container = ";
                self.integer(integer, index);
                self.text += " )";
            }
            FieldClass::Integer(integer) => self.integer(integer, index),
            FieldClass::Float { bits: FixedLength { length: 64, .. }, exponent_length: 11 } => {
                self.value("", index, Form::Double, "");
            }
            FieldClass::Float { bits: FixedLength { length: 32, .. }, exponent_length: 8 } => {
                self.value("", index, Form::Single, "");
            }
            FieldClass::Boolean(_) | FieldClass::Float { .. } => {
                self.value("", index, Form::General, "")
            }
            FieldClass::BitArray { flags, .. } => {
                self.value("", index, Form::General, "");
                if flags.is_some() {
                    self.step(index, Form::Flags);
                }
            }
            FieldClass::String { encoding, .. } => {
                let form = if *encoding == Encoding::Utf8 { Form::Utf8 } else { Form::General };
                self.value("\"", index, form, "\"");
            }
            FieldClass::Blob { .. } => {
                self.text += "{";
                self.step(index, Form::General);
                self.text += " }";
            }
            FieldClass::Structure { .. } if index == ITSELF => drop(self.structure(class)),
            FieldClass::Structure { .. } => {
                let template = self.template("", "", |this| this.field(class, ITSELF));
                self.step(index, Form::Structure(template));
            }
            FieldClass::Array { element, .. } => {
                let numbered = self.shows_names();
                let opening = if numbered { "] = " } else { " " };
                let element = self.template(opening, "", |this| this.field(element, ITSELF)).into();
                self.text += "[";
                self.step(index, Form::Array { element, numbered });
                self.text += " ]";
            }
            FieldClass::Optional { field, .. } => self.choice([&**field], index),
            FieldClass::Variant { options, .. } => {
                self.choice(options.iter().map(|option| &option.member.class), index);
            }
        }
    }

    fn choice<'c>(&mut self, options: impl IntoIterator<Item = &'c FieldClass>, index: usize) {
        let template = |class| self.template("{ ", " }", |this| this.field(class, ITSELF));
        let options = options.into_iter().map(template).collect();
        self.step(index, Form::Choice(options));
    }

    fn integer(&mut self, integer: &IntegerClass, index: usize) {
        let (prefix, form) = match (integer.bits.map(|bits| bits.length), integer.display_base) {
            (Some(..=64), 10) => ("", Form::Number(Number::Decimal { signed: integer.signed })),
            (Some(length @ ..=64), 16) => {
                ("0x", Form::Number(Number::Hexadecimal(64 - length.next_multiple_of(4) as u8)))
            }
            _ => ("", Form::General),
        };
        self.value(prefix, index, form, "");
    }

    fn value(&mut self, opening: &str, index: usize, form: Form, closing: &str) {
        self.text.extend([self.style.code(BOLD), opening]);
        self.step(index, form);
        self.text.extend([closing, self.style.code(RESET)]);
    }
}
