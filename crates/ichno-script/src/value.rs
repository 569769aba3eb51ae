//! What a script computes with.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ichno_capture::{Captured, TEXT_BYTES};

/// The longest string that a probe captures whole.
pub(crate) const CAPTURED_BYTES: usize = TEXT_BYTES - 1;

/// A float is a number to the type checker. It arises only from a literal or a float in the input.
#[derive(Clone, Debug)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(Arc<[u8]>),
    /// Only in a hit: the start of a string that was too long to capture. Using it draws a warning.
    Cut(Arc<[u8]>),
    /// Only in a hit: an unsigned field of 2^63 or more, whose bits make a negative number. Using it
    /// as one draws a warning.
    Wrapped(i64),
    /// Only in a hit: an array field, of which a script takes elements.
    List(Arc<[Value]>),
    /// Only in a hit: why there is no value. Using it is an error.
    Fault(&'static &'static str),
}

impl Value {
    pub const ZERO: Self = Self::Integer(0);

    pub fn text(bytes: impl AsRef<[u8]>) -> Self {
        Self::Text(bytes.as_ref().into())
    }

    /// For two numbers or two strings. `None` also where one is not a number.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(b)),
            (Self::Integer(a), Self::Float(b)) => mixed_order((*a).into(), *b),
            (Self::Float(_), Self::Integer(_)) => other.compare(self).map(Ordering::reverse),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    /// NaN unless it is a number.
    pub(crate) fn float(&self) -> f64 {
        match *self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
            _ => f64::NAN,
        }
    }

    /// For sorting. Numbers come before strings.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        self.compare(other).unwrap_or_else(|| self.float().total_cmp(&other.float()))
    }

    /// As `print` shows it.
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        match self {
            Self::Integer(number) => out.extend(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Wrapped(bits) => out.extend(itoa::Buffer::new().format(*bits as u64).as_bytes()),
            Self::Float(number) => out.extend(format!("{number:?}").as_bytes()),
            Self::Text(text) | Self::Cut(text) => out.extend(&**text),
            Self::List(_) | Self::Fault(_) => {}
        }
    }
}

/// Compares exactly. Converting the integer alone would make neighbours above 2^53 equal.
pub(crate) fn mixed_order(integer: i128, float: f64) -> Option<Ordering> {
    Some((integer as f64).partial_cmp(&float)?.then(integer.cmp(&(float as i128))))
}

impl From<Captured<'_>> for Value {
    #[inline]
    fn from(captured: Captured<'_>) -> Self {
        match captured {
            Captured::Integer(number) => Self::Integer(number),
            Captured::Float(number) => Self::Float(number),
            // A source delivers one byte past the limit to say that the string goes on.
            Captured::Text(text) if text.len() > CAPTURED_BYTES => {
                Self::Cut(text[..CAPTURED_BYTES].into())
            }
            Captured::Text(text) => Self::text(text),
            Captured::Fault => Self::Fault(&"the program's memory cannot be read at that address"),
        }
    }
}

/// As keys: a float equals only the same float.
impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer(a) | Self::Wrapped(a), Self::Integer(b) | Self::Wrapped(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Integer(number) | Self::Wrapped(number) => state.write_i64(*number),
            Self::Float(number) => state.write_u64(number.to_bits()),
            Self::Text(text) | Self::Cut(text) => state.write(text),
            Self::List(_) | Self::Fault(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_and_a_float_are_compared_exactly() {
        let float = Value::Float(2_f64.powi(53));
        let orders = [-1, 0, 1].map(|step| Value::Integer((1 << 53) + step).compare(&float));
        assert_eq!(orders, [Ordering::Less, Ordering::Equal, Ordering::Greater].map(Some));
        assert_eq!(
            Value::Float(2_f64.powi(63)).order(&Value::Integer(i64::MAX)),
            Ordering::Greater
        );
        assert_eq!(Value::Integer(0).compare(&Value::Float(f64::NAN)), None);
    }

    #[test]
    fn one_byte_past_the_limit_says_that_a_string_was_cut() {
        let value = |length| Value::from(Captured::Text(&[b'x'; 512][..length]));
        assert!(matches!(value(511), Value::Text(text) if text.len() == 511));
        assert!(matches!(value(512), Value::Cut(text) if text.len() == 511));
    }
}
