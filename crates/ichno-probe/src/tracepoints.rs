//! The fields of a running program's tracepoints, for `event(...)`.

use ichno_script::{Group, Slot, Target, Term, Type, Unreadable, Value};
use ichno_session::class::{Description, FieldDescription, FieldType, Kind, Shape};
use ichno_stream::nearest;

use crate::errors::ReadError;

/// One event class.
pub struct Tracepoint {
    fields: Vec<FieldDescription>,
    /// Each a field, whether as its label, and any one of its elements.
    captured: Vec<(usize, bool, Option<usize>)>,
}

impl Tracepoint {
    pub fn new(description: &Description) -> Self {
        Self { fields: description.fields.clone(), captured: Vec::new() }
    }

    fn find(&self, term: &Term) -> Result<(usize, Option<usize>), ReadError> {
        match term {
            Term::Variable(name) => {
                let names: Vec<_> = self.fields.iter().map(|field| &*field.name).collect();
                match names.iter().position(|own| own == name) {
                    Some(field) => Ok((field, None)),
                    None => Err(ReadError::NoField {
                        event: "the event".into(),
                        nearest: nearest(name, &names),
                    }),
                }
            }
            Term::Text(inner) => self
                .find(inner)
                .ok()
                .filter(|found| is_text(&self.fields[found.0].field))
                .ok_or(ReadError::OnlyFields),
            Term::Element(list, index)
                if let (Ok((field, None)), Term::Constant(index)) = (self.find(list), &**index) =>
            {
                Ok((field, Some(*index as usize)))
            }
            _ => Err(ReadError::OnlyFields),
        }
    }

    /// `None` if the payload does not fit the class.
    pub fn unpack(&self, mut payload: &[u8], values: &mut Vec<Value>) -> Option<()> {
        let mut all = Vec::with_capacity(self.fields.len());
        let mut count = 0;
        for FieldDescription { field, .. } in
            self.fields.iter().filter(|_| !self.captured.is_empty())
        {
            let size = match field.shape {
                Shape::Scalar if field.kind == Kind::String => {
                    payload.iter().position(|&byte| byte == 0)? + 1
                }
                Shape::Scalar => field.bytes.into(),
                Shape::Array(count) => usize::from(field.bytes).checked_mul(count as usize)?,
                Shape::Sequence => usize::from(field.bytes).checked_mul(count)?,
            };
            let bytes = payload.split_off(..size)?;
            count = if field.shape == Shape::Scalar && size <= 8 {
                bits(field, bytes) as usize
            } else {
                0
            };
            all.push(bytes);
        }
        values.extend(self.captured.iter().map(|&(index, is_label, element)| {
            let FieldDescription { field, labels, .. } = &self.fields[index];
            let bytes = all[index];
            let mut elements =
                bytes.chunks(usize::from(field.bytes).max(1)).map(|bytes| scalar(field, bytes));
            match (element, field.shape) {
                _ if is_text(field) => {
                    Value::text(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
                }
                (Some(element), _) => elements.nth(element).unwrap_or(crate::fields::NO_ELEMENT),
                _ if is_label && let Value::Integer(number) = scalar(field, bytes) => {
                    let holds = |low: u64, high: u64| {
                        (number as u64).wrapping_sub(low) <= high.wrapping_sub(low)
                    };
                    Value::text(
                        labels
                            .iter()
                            .find(|label| holds(label.1, label.2))
                            .map_or("", |label| &label.0),
                    )
                }
                (None, Shape::Scalar) => scalar(field, bytes),
                (None, _) => Value::List(elements.collect()),
            }
        }));
        Some(())
    }
}

fn is_text(field: &FieldType) -> bool {
    matches!(field.kind, Kind::String | Kind::Character)
}

fn bits(field: &FieldType, bytes: &[u8]) -> u64 {
    let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    if field.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}

fn scalar(field: &FieldType, bytes: &[u8]) -> Value {
    let bits = bits(field, bytes);
    let unused = 64_u32.saturating_sub(8 * bytes.len() as u32) % 64;
    match field.kind {
        Kind::Float if bytes.len() == 4 => Value::Float(f32::from_bits(bits as u32).into()),
        Kind::Float => Value::Float(f64::from_bits(bits)),
        Kind::Signed => Value::Integer((bits << unused) as i64 >> unused),
        _ => Value::Integer(bits as i64),
    }
}

impl Target for Tracepoint {
    fn has(&mut self, term: &Term) -> bool {
        self.find(term).is_ok()
    }

    fn capture(&mut self, term: &Term, wanted: Option<Type>) -> Result<Slot, Unreadable> {
        let (field, element) = self.find(term)?;
        let is_label = wanted == Some(Type::Text) && !self.fields[field].labels.is_empty();
        self.captured.push((field, is_label, element));
        let found =
            if is_label || is_text(&self.fields[field].field) { Type::Text } else { Type::Number };
        Ok(Slot { index: self.captured.len() - 1, found })
    }

    fn variables(&mut self, group: Group) -> Vec<String> {
        self.fields
            .iter()
            .filter(|_| matches!(group, Group::Parameters | Group::Both))
            .map(|field| field.name.clone())
            .collect()
    }

    fn is_list(&mut self, term: &Term) -> bool {
        self.find(term).is_ok_and(|(field, _)| self.fields[field].field.shape != Shape::Scalar)
    }
}
