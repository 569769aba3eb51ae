//! The values of fields.

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::Member;

/// A field's value. A variant is the value of its selected option.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An optional field without content.
    None,
    /// A boolean.
    Bool(bool),
    /// An integer, signed or not, or a bit array.
    Integer(i128),
    /// A floating point number of any format whose value an `f64` holds exactly.
    Float(f64),
    /// A number too wide for [`Integer`](Self::Integer) or [`Float`](Self::Float), in decimal.
    Wide(String),
    /// An integer with every label that names it, or a bit map with its active flags.
    Labelled(i128, Vec<String>),
    /// A string. Bytes that are no valid text become U+FFFD.
    Text(String),
    /// A BLOB.
    Bytes(Vec<u8>),
    /// An array.
    List(Vec<Value>),
    /// A structure's members, in order.
    Struct(Vec<(String, Value)>),
}

pub(crate) fn named((member, field): (&Member, Field<'_>)) -> (String, Value) {
    (member.name.to_string(), value(field))
}

pub(crate) fn value(field: Field<'_>) -> Value {
    match field.view() {
        View::Integer(number) if field.class.mappings().is_some() => {
            Value::Labelled(number, field.labels().iter().map(ToString::to_string).collect())
        }
        View::Integer(number) => Value::Integer(number),
        View::WideInteger(number) => Value::Wide(number.to_string()),
        View::Boolean(boolean) => Value::Bool(boolean),
        View::Float(number) => Value::Float(number),
        View::WideFloat(number) => Value::Wide(number.to_decimal()),
        View::Text(text) => Value::Text(String::from_utf8_lossy(&text).into_owned()),
        View::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        View::Structure => Value::Struct(field.members().map(named).collect()),
        View::Array(elements) => Value::List(elements.map(value).collect()),
        View::Optional(content) => content.map_or(Value::None, value),
        View::Variant(_, content) => value(content),
    }
}
