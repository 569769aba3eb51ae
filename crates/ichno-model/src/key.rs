//! The values of several fields as bytes, which are equal where the values are.

use std::ops::Range;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass};
use serde_json::Value;

const ABSENT: u8 = 0;
const UNSIGNED: u8 = 1;
const NEGATIVE: u8 = 2;
const FLOAT: u8 = 3;
const TEXT: u8 = 4;
const LIST: u8 = 5;

/// Appends a tag, the content's length and the content.
#[inline]
pub fn push(out: &mut Vec<u8>, field: Option<Field<'_>>) {
    // Most keys are ids and addresses.
    if let Some(field) = field
        && let FieldClass::Integer(IntegerClass { bits: Some(bits), signed, .. }) = field.class
        && bits.length <= 64
    {
        let tag = if *signed && (field.bits() as i64) < 0 { NEGATIVE } else { UNSIGNED };
        let whole = u128::from(field.bits()) << 40 | 8 << 8 | u128::from(tag);
        return out.extend_from_slice(&whole.to_le_bytes()[..13]);
    }
    push_any(out, field);
}

fn push_any(out: &mut Vec<u8>, field: Option<Field<'_>>) {
    let start = out.len();
    out.extend([0; 5]);
    let mut put = |tag, bytes: &[u8]| {
        out.extend_from_slice(bytes);
        tag
    };
    let field = field.and_then(Field::content);
    out[start] = match field.map(|field| field.view()) {
        Some(View::Integer(number)) => match (u64::try_from(number), i64::try_from(number)) {
            (Ok(number), _) => put(UNSIGNED, &number.to_le_bytes()),
            (_, Ok(number)) => put(NEGATIVE, &number.to_le_bytes()),
            _ => put(TEXT, number.to_string().as_bytes()),
        },
        Some(View::Boolean(boolean)) => put(UNSIGNED, &u64::from(boolean).to_le_bytes()),
        Some(View::Float(number)) => put(FLOAT, &number.to_le_bytes()),
        Some(View::WideInteger(number)) => put(TEXT, number.to_string().as_bytes()),
        Some(View::WideFloat(number)) => put(TEXT, number.to_decimal().as_bytes()),
        Some(View::Text(text)) => put(TEXT, &text),
        Some(View::Blob(bytes)) => {
            put(TEXT, bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().as_bytes())
        }
        Some(View::Array(elements)) => {
            for element in elements {
                push(out, Some(element));
            }
            LIST
        }
        Some(_) => {
            for (_, member) in field.iter().flat_map(Field::members) {
                push(out, Some(member));
            }
            LIST
        }
        None => ABSENT,
    };
    let length = (out.len() - start - 5) as u32;
    out[start + 1..start + 5].copy_from_slice(&length.to_le_bytes());
}

pub fn push_all<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = Option<Field<'a>>>,
) -> Range<usize> {
    let start = out.len();
    for field in fields {
        push(out, field);
    }
    start..out.len()
}

/// Appends text as if a field held it.
pub fn push_text(out: &mut Vec<u8>, text: &str) {
    out.push(TEXT);
    out.extend((text.len() as u32).to_le_bytes());
    out.extend(text.as_bytes());
}

pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*bytes.get(1..)?.first_chunk()?);
        bytes.split_off(..5 + length as usize)
    })
}

pub fn is_absent(value: &[u8]) -> bool {
    value[0] == ABSENT
}

pub fn to_json(value: &[u8]) -> Value {
    let content = &value[5..];
    match (value[0], content.first_chunk()) {
        (UNSIGNED, Some(&word)) => u64::from_le_bytes(word).into(),
        (NEGATIVE, Some(&word)) => i64::from_le_bytes(word).into(),
        (FLOAT, Some(&word)) => match f64::from_le_bytes(word) {
            finite if finite.is_finite() => finite.into(),
            other => other.to_string().into(),
        },
        (TEXT, _) => String::from_utf8_lossy(content).into(),
        (LIST, _) => split(content).map(to_json).collect(),
        _ => Value::Null,
    }
}

/// As `ichno print` would spell a value of `class`, where that differs from JSON.
pub fn to_text(value: &Value, class: Option<&FieldClass>) -> String {
    match (value, class) {
        (Value::Null, _) => "-".to_owned(),
        (Value::String(text), _) => text.clone(),
        (Value::Number(number), Some(FieldClass::Integer(class))) => {
            let labels = class
                .mappings
                .as_ref()
                .zip(number.as_i128())
                .map(|(all, number)| all.labels(number));
            match (labels.and_then(|mut labels| labels.next()), number.as_u64()) {
                (Some(label), _) => format!("{label} ({number})"),
                (_, Some(number)) if class.display_base == 16 => format!("{number:#X}"),
                _ => number.to_string(),
            }
        }
        _ => value.to_string(),
    }
}
