//! The fields of a probe's event: their description, and the bytes of its captured values.

use ichno_capture::{Captured, FieldFormat, Kind, Role, Site, TEXT_BYTES};
use ichno_ring::class::{self, Description, FieldDescription, FieldType};

const LOG_LEVEL: u8 = 13;
/// Readers know these fields by their names.
const RESERVED_NAMES: [&str; 5] = ["function", "frame", "goroutine", "unreadable", "cut"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Call,
    Return,
    TailCall,
    Statement,
    Mark,
    Unwind,
}

/// Returns how many strings were cut.
pub(super) fn encode_values(site: &Site, values: &[u8], payload: &mut Vec<u8>) -> u32 {
    let masks_at = payload.len();
    let has_masks = [site.capture.can_fault, site.capture.texts() > 0];
    payload.resize(masks_at + 8 * has_masks.iter().filter(|has| **has).count(), 0);
    let mut unreadable = 0_u64;
    let mut cut = 0_u64;
    let mut values = site.capture.unpack(values).peekable();
    for (index, (output, field)) in site.capture.outputs.iter().zip(&site.fields).enumerate() {
        let value = values.next().unwrap_or(Captured::Fault);
        let length = match values.peek() {
            Some(Captured::Integer(length)) if field.format == FieldFormat::Counted => {
                Some(*length as usize)
            }
            _ => None,
        };
        match value {
            Captured::Integer(number) => payload.extend(number.to_ne_bytes()),
            Captured::Float(number) => payload.extend(number.to_ne_bytes()),
            Captured::Text(text) => {
                let length = match field.format {
                    FieldFormat::Bounded(bytes) => text.len().min(bytes as usize),
                    _ => length.unwrap_or(text.len()),
                };
                let kept = length.min(text.len()).min(TEXT_BYTES - 1);
                cut |= u64::from(kept < length) << index;
                payload.extend(&text[..kept]);
                payload.push(0);
            }
            Captured::Fault => {
                // An empty string need not point anywhere.
                unreadable |= u64::from(length != Some(0)) << index;
                payload.extend(&[0; 8][..if output.kind == Kind::Text { 1 } else { 8 }]);
            }
        }
    }
    let masks = [unreadable, cut].into_iter().zip(has_masks).filter(|(_, has)| *has);
    for ((mask, _), place) in masks.zip(payload[masks_at..].as_chunks_mut().0) {
        *place = mask.to_ne_bytes();
    }
    cut.count_ones()
}

pub(super) fn form(site: &Site) -> Form {
    match site.role {
        Role::Entry => Form::Call,
        Role::Return(_) => Form::Return,
        Role::Statement => Form::Statement,
        Role::Mark(_) => Form::Mark,
        Role::Unwind => Form::Unwind,
    }
}

fn field(name: &str, kind: class::Kind, bytes: usize, base: u8) -> FieldDescription {
    FieldDescription {
        name: name.into(),
        field: FieldType { base, ..FieldType::new(kind, bytes) },
        labels: Vec::new(),
    }
}

pub(super) fn description(
    site: &Site,
    form: Form,
    is_go: bool,
    labels: Vec<(String, u64, u64)>,
) -> Description {
    use class::Kind::{Float, Signed, String, Unsigned};
    let word = |name| field(name, Unsigned, 8, 16);
    let mut fields = Vec::new();
    if !matches!(form, Form::Mark | Form::Unwind) {
        fields.extend([
            FieldDescription { labels, ..field("function", Unsigned, 4, 10) },
            word("frame"),
        ]);
        fields.extend(is_go.then(|| word("goroutine")));
    }
    match form {
        Form::TailCall => fields.push(field("target_recorded", Unsigned, 1, 10)),
        Form::Unwind => fields.extend([word("frame"), word("landing")]),
        _ => {
            fields.extend(site.capture.can_fault.then(|| word("unreadable")));
            fields.extend((site.capture.texts() > 0).then(|| word("cut")));
            for (output, saved) in site.capture.outputs.iter().zip(&site.fields) {
                let is_reserved = RESERVED_NAMES.contains(&&*saved.name);
                let name = &if is_reserved {
                    format!("{}_{}", saved.name, fields.len())
                } else {
                    saved.name.clone()
                };
                fields.push(match (output.kind, saved.format) {
                    (Kind::Text, _) => field(name, String, 8, 10),
                    (Kind::Single | Kind::Double, _) => field(name, Float, 8, 10),
                    (Kind::Integer, FieldFormat::Unsigned) => field(name, Unsigned, 8, 10),
                    (Kind::Integer, FieldFormat::Hexadecimal) => field(name, Unsigned, 8, 16),
                    (Kind::Integer, _) => field(name, Signed, 8, 10),
                });
            }
        }
    }
    let name = match form {
        Form::Call => "ichno:call".into(),
        Form::Return => "ichno:return".into(),
        Form::TailCall => "ichno:tail_call".into(),
        Form::Statement => "ichno:hit".into(),
        Form::Unwind => "ichno:unwind".into(),
        Form::Mark => {
            format!("{}:{}", site.identity.provider.as_deref().unwrap_or_default(), site.name())
        }
    };
    Description { name, log_level: LOG_LEVEL, emf_uri: None, fields }
}
