//! Builds an Arrow array of any of our types from fields.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};
use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::Name;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    /// Integers, booleans and times.
    Bits,
    Float32,
    Float64,
    Bytes,
    List,
    Struct,
}

pub(super) struct Column {
    kind: Kind,
    /// For each row: a number's bits, or where its bytes or elements end.
    words: Vec<u64>,
    bytes: Vec<u8>,
    children: Vec<Column>,
    null_rows: Vec<usize>,
    /// A variable-length integer did not fit.
    has_overflowed: bool,
}

impl Column {
    pub fn new(data_type: &DataType, capacity: usize) -> Self {
        let child = |field: &arrow_schema::FieldRef| Self::new(field.data_type(), capacity);
        let (kind, children) = match data_type {
            DataType::Null => (Kind::Null, Vec::new()),
            DataType::Float32 => (Kind::Float32, Vec::new()),
            DataType::Float64 => (Kind::Float64, Vec::new()),
            DataType::Utf8 | DataType::Binary => (Kind::Bytes, Vec::new()),
            DataType::List(element) => (Kind::List, vec![child(element)]),
            DataType::Struct(members) => (Kind::Struct, members.iter().map(child).collect()),
            _ => (Kind::Bits, Vec::new()),
        };
        let words = Vec::with_capacity(capacity);
        let bytes = Vec::new();
        let null_rows = Vec::new();
        Self { kind, words, bytes, children, null_rows, has_overflowed: false }
    }

    /// A number that is already in the column's format.
    #[inline(always)]
    pub fn push_bits(&mut self, bits: u64) {
        self.words.push(bits);
    }

    #[inline(always)]
    pub fn extend_bits(&mut self, all: impl Iterator<Item = u64>) {
        self.words.extend(all);
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.words.push(self.bytes.len() as u64);
    }

    #[inline(always)]
    pub fn push_list<T>(&mut self, items: impl Iterator<Item = T>, push: impl Fn(&mut Self, T)) {
        let elements = &mut self.children[0];
        for item in items {
            push(elements, item);
        }
        self.words.push(elements.words.len() as u64);
    }

    pub fn push_labels<'a>(&mut self, labels: impl IntoIterator<Item = &'a Name>) {
        let mut labels = labels.into_iter();
        let Some(first) = labels.next() else { return self.push_null() };
        self.bytes.extend_from_slice(first.as_bytes());
        for label in labels {
            self.bytes.extend(b", ".iter().chain(label.as_bytes()));
        }
        self.push_bytes(&[]);
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.words.len());
        self.words.push(self.words.last().copied().unwrap_or(0));
        if self.kind == Kind::Struct {
            for child in &mut self.children {
                child.push_null();
            }
        }
    }

    pub fn push(&mut self, field: Field<'_>) {
        match (self.kind, field.view()) {
            (Kind::Null, _) | (_, View::Optional(None)) => self.push_null(),
            (_, View::Optional(Some(content))) => self.push(content),
            (Kind::Struct, view) => {
                self.words.push(0);
                match view {
                    View::Structure => {
                        let pairs = self.children.iter_mut().zip(field.members());
                        for (child, (_, member)) in pairs {
                            child.push(member);
                        }
                    }
                    View::Variant(selected, content) => {
                        for (index, child) in self.children.iter_mut().enumerate() {
                            if index == selected { child.push(content) } else { child.push_null() }
                        }
                    }
                    _ => {
                        self.children[0].push(field);
                        self.children[1].push_labels(field.labels());
                    }
                }
            }
            (_, View::Array(elements)) => self.push_list(elements, Self::push),
            (_, View::Text(text)) => self.push_bytes(&text),
            (_, View::Blob(bytes)) => self.push_bytes(bytes),
            (_, View::Boolean(boolean)) => self.push_bits(boolean.into()),
            (Kind::Float32, View::Float(number)) => {
                self.push_bits((number as f32).to_bits().into())
            }
            (Kind::Float64, View::Float(number)) => self.push_bits(number.to_bits()),
            (_, View::Float(number)) => {
                self.push_bytes(zmij::Buffer::new().format(number).as_bytes())
            }
            (_, View::WideFloat(number)) => self.push_bytes(number.to_decimal().as_bytes()),
            (Kind::Bytes, View::Integer(number)) => self.push_bytes(number.to_string().as_bytes()),
            (Kind::Bytes, View::WideInteger(number)) => {
                self.push_bytes(number.to_string().as_bytes())
            }
            (_, View::Integer(number)) if field.class.fits_word(number) => {
                self.push_bits(number as u64)
            }
            _ => self.has_overflowed = true,
        }
    }

    pub fn finish(self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let Self { words, bytes, mut children, null_rows, .. } = self;
        if self.has_overflowed {
            let cause = "a variable-length integer is wider than its column's 64 bits";
            return Err(ArrowError::ArithmeticOverflow(cause.to_owned()));
        }
        let nulls = (!null_rows.is_empty()).then(|| {
            let mut valid = vec![true; words.len()];
            for &row in null_rows.iter() {
                valid[row] = false;
            }
            NullBuffer::from(valid)
        });
        let offsets = || {
            let last = words.last().map_or(0, |&end| end as usize);
            i32::try_from(last).map_err(|_| ArrowError::OffsetOverflowError(last))?;
            let ends = words.iter().map(|&end| end as i32);
            Ok::<_, ArrowError>(OffsetBuffer::new(
                std::iter::once(0).chain(ends).collect::<Vec<_>>().into(),
            ))
        };
        macro_rules! numbers {
            ($type:ty, $convert:expr) => {{
                let mut values: Vec<_> = words.into_iter().map($convert).collect();
                values.shrink_to_fit();
                Arc::new(
                    PrimitiveArray::<$type>::new(values.into(), nulls)
                        .with_data_type(data_type.clone()),
                )
            }};
        }
        Ok(match data_type {
            DataType::Null => Arc::new(NullArray::new(words.len())),
            DataType::Boolean => {
                let values = BooleanBuffer::collect_bool(words.len(), |row| words[row] != 0);
                Arc::new(BooleanArray::new(values, nulls))
            }
            DataType::Int8 => numbers!(Int8Type, |bits| bits as i8),
            DataType::Int16 => numbers!(Int16Type, |bits| bits as i16),
            DataType::Int32 => numbers!(Int32Type, |bits| bits as i32),
            DataType::Int64 => numbers!(Int64Type, |bits| bits as i64),
            DataType::UInt8 => numbers!(UInt8Type, |bits| bits as u8),
            DataType::UInt16 => numbers!(UInt16Type, |bits| bits as u16),
            DataType::UInt32 => numbers!(UInt32Type, |bits| bits as u32),
            DataType::UInt64 => numbers!(UInt64Type, |bits| bits),
            DataType::Float32 => numbers!(Float32Type, |bits| f32::from_bits(bits as u32)),
            DataType::Float64 => numbers!(Float64Type, f64::from_bits),
            DataType::Timestamp(..) => numbers!(TimestampNanosecondType, |bits| bits as i64),
            DataType::Duration(_) => numbers!(DurationNanosecondType, |bits| bits as i64),
            DataType::List(element) => {
                let elements = children.remove(0).finish(element.data_type())?;
                Arc::new(ListArray::try_new(element.clone(), offsets()?, elements, nulls)?)
            }
            DataType::Struct(members) => {
                let arrays =
                    children.into_iter().zip(members).map(|(c, m)| c.finish(m.data_type()));
                Arc::new(StructArray::try_new(
                    members.clone(),
                    arrays.collect::<Result<_, _>>()?,
                    nulls,
                )?)
            }
            _ => {
                let binary = BinaryArray::try_new(offsets()?, bytes.into(), nulls)?;
                if *data_type == DataType::Binary {
                    Arc::new(binary)
                } else {
                    Arc::new(text(binary))
                }
            }
        })
    }
}

/// Checking all strings at once is much faster than one by one.
fn text(binary: BinaryArray) -> StringArray {
    StringArray::try_from_binary(binary.clone())
        .unwrap_or_else(|_| binary.iter().map(|bytes| bytes.map(String::from_utf8_lossy)).collect())
}
