//! A flat payload's template and layout in one short list, so that an event costs few cache lines.

use ichno_ctf::decode::{Flat, FlatCount, FlatReader, WholeNumber};
use ichno_ctf::model::{FieldClass, IntegerClass, Mappings};

use super::style::Style;
use super::template::{Form, ITSELF, Number, Template, open_element};
use super::{float, scalar};
use crate::buffer::{Buffer, Cursor, Literal, Short};

pub(super) struct Direct {
    steps: Box<[Step]>,
    arrays: Vec<Array>,
    labels: Vec<(Vec<Literal>, Mappings, bool)>,
}

struct Step {
    lead: Short,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Nothing,
    Scalar(WholeNumber, Scalar),
    Terminated,
    Text(FlatCount),
    /// Looks at the number that the next step shows. With an index into `labels`.
    Labels(WholeNumber, u32),
    /// An index into `arrays`.
    Array(u32),
}

#[derive(Clone, Copy)]
enum Scalar {
    Integer(Number),
    Single,
    Double,
}

struct Array {
    element: WholeNumber,
    count: FlatCount,
    numbered: bool,
    text: (Short, Scalar, Short),
}

impl Scalar {
    fn new(form: &Form) -> Option<Self> {
        match form {
            Form::Number(number) => Some(Self::Integer(*number)),
            Form::Single => Some(Self::Single),
            Form::Double => Some(Self::Double),
            _ => None,
        }
    }

    #[inline(always)]
    fn write(self, out: &mut Cursor<'_>, bits: u64) {
        match self {
            Self::Integer(number) => number.write(out, bits),
            Self::Single => {
                out.out_of_line(|out| float::write(out, f32::from_bits(bits as u32).into()))
            }
            Self::Double => out.out_of_line(|out| float::write(out, f64::from_bits(bits))),
        }
    }
}

impl Direct {
    /// `None` unless every member is shown, in a form that needs only its own bytes.
    pub fn new(template: &Template, payload: &FieldClass, layout: &[Flat]) -> Option<Self> {
        let mut steps = Vec::new();
        let mut arrays = Vec::new();
        let mut labels = Vec::new();
        let mut push = |lead: &Literal, action| {
            let (whole, last) = lead.parts();
            steps.extend(whole.map(|lead| Step { lead, action: Action::Nothing }));
            steps.push(Step { lead: last, action });
        };
        let mut shown = 0;
        for (lead, index, form) in &template.members {
            let action = match (layout[*index], form, &payload.members()[*index].class) {
                (
                    Flat::Number(number),
                    Form::Labels(ready),
                    FieldClass::Integer(IntegerClass { mappings: Some(all), signed, .. }),
                ) => {
                    labels.push((ready.clone(), all.clone(), *signed));
                    push(lead, Action::Labels(number, labels.len() as u32 - 1));
                    continue;
                }
                (Flat::Number(number), ..) => Action::Scalar(number, Scalar::new(form)?),
                (Flat::Terminated, ..) => Action::Terminated,
                (Flat::Text(count), ..) => Action::Text(count),
                (Flat::Numbers(element, count), Form::Array { element: each, numbered }, _) => {
                    let [(lead, ITSELF, form)] = &each.members[..] else { return None };
                    // An element's own text is a few bytes and two colours.
                    let text = (lead.parts().1, Scalar::new(form)?, each.closing.parts().1);
                    arrays.push(Array { element, count, numbered: *numbered, text });
                    Action::Array(arrays.len() as u32 - 1)
                }
                _ => return None,
            };
            push(lead, action);
            shown += 1;
        }
        push(&template.closing, Action::Nothing);
        (shown == layout.len()).then(|| Self { steps: steps.into(), arrays, labels })
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Buffer, style: &Style, mut reader: FlatReader<'_>) {
        let mut last = 0;
        for Step { lead, action } in &self.steps {
            out.short(
                #[inline(always)]
                |out| {
                    out.text(lead);
                    if let Action::Scalar(number, scalar) = *action {
                        last = reader.number(number);
                        scalar.write(out, last);
                    }
                },
            );
            if !matches!(action, Action::Scalar(..) | Action::Nothing) {
                reader = self.compound(out, style, reader, *action, last as usize);
            }
        }
    }

    #[inline(never)]
    fn compound<'a>(
        &self,
        out: &mut Buffer,
        style: &Style,
        mut reader: FlatReader<'a>,
        action: Action,
        last: usize,
    ) -> FlatReader<'a> {
        let count = |count: FlatCount| count.map_or(last, |count| count as usize);
        match action {
            Action::Nothing | Action::Scalar(..) => {}
            Action::Terminated => {
                let length = reader.terminated_length();
                scalar::escape(out, reader.bytes(length + 1), length);
            }
            Action::Text(length) => scalar::escape(out, reader.bytes(count(length)), count(length)),
            Action::Labels(number, index) => {
                let (ready, all, signed) = &self.labels[index as usize];
                let bits = { reader }.number(number);
                let value = if *signed { (bits as i64).into() } else { bits.into() };
                match ready.get(bits as usize) {
                    Some(text) => out.literal(text),
                    None => scalar::labels(out, style, all.labels(value)),
                }
            }
            Action::Array(index) => {
                let Array { element, numbered, text: (lead, scalar, closing), .. } =
                    &self.arrays[index as usize];
                reader.align(*element);
                for position in 0..count(self.arrays[index as usize].count) {
                    out.short(
                        #[inline(always)]
                        |out| {
                            open_element(out, position, *numbered);
                            out.text(lead);
                            scalar.write(out, reader.number(*element));
                            out.text(closing);
                        },
                    );
                }
            }
        }
        reader
    }
}
